"""From a ladder to jobs, refusing before anything starts whatever cannot be trained."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from losscast.cautions import Caution
from losscast.errors import InputError
from losscast.ladder.spec import BYTES, Ladder, Spec
from losscast.ladder.tokenizer import load_tokenizer
from losscast.training.command import arguments
from losscast.training.corpus import text_files, tokenised
from losscast.training.data import Data
from losscast.training.folder import RESULT, Job, folder_of
from losscast.transformer.shape import BYTE_VOCAB
from losscast.units import human


def _row(ladder: Ladder, spec: Spec, **more: Any) -> dict[str, Any]:
    row = ladder.row(spec)
    del row["batch"]
    return {
        **row,
        "batch_tokens": spec.batch_tokens,
        "vocab": ladder.vocab,
        "tokenizer": ladder.tokenizer,
        "embeddings": ladder.embeddings,
        **more,
    }


def prepare(
    ladder: Ladder, corpus: list[Path], validation: list[Path], size: int, field: str, out: Path
) -> Data:
    if ladder.tokenizer is None:
        raise InputError(
            "The ladder has a vocabulary size but no tokenizer. Run `design` with --tokenizer, or train "
            "with --command."
        )
    tokenizer = None if ladder.tokenizer == BYTES else load_tokenizer(ladder.tokenizer)
    needed = BYTE_VOCAB if tokenizer is None else tokenizer.vocab
    if ladder.vocab < needed:
        raise InputError(
            f"The ladder's vocab is {ladder.vocab:,}, but its tokenizer has {needed:,} tokens. Run `design` "
            "with that --tokenizer."
        )
    common = (
        tokenised(text_files(validation, [out]), tokenizer, field, out / "tokens") if validation else None
    )
    data = Data(
        tokenised(text_files(corpus, [out, *validation]), tokenizer, field, out / "tokens"), common, size
    )
    context = max(spec.context for spec in ladder.runs)
    if not data.unique_tokens(context) or (common and not common.count) or len(data.validation()) <= context:
        raise InputError(
            f"The corpus has {data.corpus.count:,} tokens, too few for a training and a validation window "
            f"of {context}. The longest run needs {human(max(spec.tokens for spec in ladder.runs))}. Add "
            "text."
        )
    return data


def own_jobs(ladder: Ladder, data: Data, blank: Job, out: Path) -> tuple[dict[Path, Job], list[Caution]]:
    if min(spec.batch for spec in ladder.runs) < blank.processes:
        raise InputError(
            f"--devices-per-run {blank.processes} is more than some runs' batch. Lower it, or raise `batch`."
        )
    about = {"corpus": f"c-{data.corpus.sha256[:10]}", "validation_set": data.validation_id()}
    jobs = {}
    for spec in ladder.runs:
        row = _row(ladder, spec, unique_tokens=min(spec.tokens, data.unique_tokens(spec.context)), **about)
        jobs[folder_of(out, row)] = replace(blank, spec=spec, row=row, data=data)
    rows = [job.row for job in jobs.values() if job.row["unique_tokens"] < job.row["tokens"]]
    if not rows:
        return jobs, []
    longest = max(rows, key=lambda row: row["tokens"])
    note = (
        f"The corpus is too small: it has {human(longest['unique_tokens'])} tokens to train on, and the "
        f"longest run takes {human(longest['tokens'])}, so tokens will repeat. Past 4 epochs that bends the "
        "curve; add text."
    )
    return jobs, [Caution("corpus-too-small", note, tuple(row["name"] for row in rows))]


def command_jobs(
    ladder: Ladder, command: str, corpus: list[Path], validation: list[Path], blank: Job, out: Path
) -> dict[Path, Job]:
    if max(len(corpus), len(validation)) > 1:
        raise InputError("With --command, give one --corpus and one --validation: each fills one argument.")
    text, held = (str(paths[0].resolve()) if paths else None for paths in (corpus, validation))
    jobs = {}
    for spec in ladder.runs:
        row = _row(ladder, spec, corpus=text, validation_set=held, command=command)
        folder = folder_of(out, row)
        values = {
            **row,
            "command": None,
            "validation_set": None,
            "validation": held,
            "batch": spec.batch,
            "folder": folder,
            "result": folder / RESULT,
        }
        jobs[folder] = replace(blank, spec=spec, row=row, command=arguments(command, values))
    return jobs
