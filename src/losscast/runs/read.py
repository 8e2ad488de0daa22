"""The one path from any input to `Runs`: sources give raw frames, tidying a log, and screens the runs."""

from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from losscast.arrays import Array
from losscast.cautions import listing
from losscast.errors import DataError, InputError
from losscast.fields import Source
from losscast.files import PathLike
from losscast.lazy import pd
from losscast.options import Frame, Reading
from losscast.runs import columns, metrics, numbers, selection, sources
from losscast.runs.chosen import as_table
from losscast.runs.grouping import labels_of
from losscast.runs.live import along_epochs, named_by_file, with_blowups, with_enough_points, with_true_steps
from losscast.runs.log import Log
from losscast.runs.options import ANY, ReadOptions, several
from losscast.runs.raw import EmptyLogError as EmptyLogError
from losscast.runs.record import Run
from losscast.runs.records import one_a_run, records_of
from losscast.runs.rows import GROUP, RUN
from losscast.runs.screens import EVERY, LIVE, Screens, screened
from losscast.runs.table import Runs
from losscast.runs.tidying import gather
from losscast.runs.tidying.choosing import SeveralLossesError, no_loss
from losscast.runs.tidying.continuing import from_checkpoints
from losscast.runs.tidying.deriving import UNSIZED
from losscast.runs.tidying.timeline import by_epochs, by_run

_COPIES = frozenset({"duplicates", "sweep"})
_FEW_ROWS = 10_000  # such a table may have a row for each loss
_NOT_OF_CELLS = {"loss", "continued"}  # options for which `Runs` need not be read again


def read_runs(source: Source, **options: Unpack[Reading]) -> Runs:
    """Read runs from files, folders of logs, a tracker or a DataFrame.

    Args:
        source: one of those, a list of them, or some of a table's `records`.
        options: the keys of `Reading`. params, tokens, flops, loss, name, lr and weight name columns, and
            loss and weight may be several or a pattern. The rest are the reading flags: where, params_unit,
            tokens_unit, flops_unit, decimal, perplexity, embeddings, run_size, batch_tokens, planned_tokens,
            pattern, join, sheet, continued and keep.
    """
    runs = _read(source, None, options)
    # Runs in progress have no final loss, but their curves are worth having.
    log = runs._log.table
    return runs if len(runs) or log[RUN][np.isfinite(log["loss"])].duplicated().any() else _finished(runs)


def finished_runs(
    source: Source, *, screens: Screens | None = None, sized: bool = True, **options: Unpack[Reading]
) -> Runs:
    """As `read_runs`, for the verbs that need final losses.

    `screens` are those of `EVERY` that the verb wants. `Runs` are screened anew if theirs were others.
    """
    return _finished(_read(source, screens, options), sized=sized)


@dataclass(frozen=True)
class Grouped:
    runs: Runs
    records: tuple[Run, ...]
    labels: tuple[str, ...]  # each record's cell in the column that groups them
    losses: tuple[str, ...]  # the columns that the loss is, or is the mean of. There may be none


def read_groups(
    source: Source,
    by: str | None = None,
    scores: tuple[str, ...] = (),
    baseline: str | None = None,
    **options: Unpack[Reading],
) -> Grouped:
    """Runs in any state, with any losses or none. Only those alike in `by` are screened together.

    `scores` name or match columns to read as scores, whatever they are called.
    """
    source = as_table(source)
    if isinstance(source, Runs) and not options.keys() - _NOT_OF_CELLS:
        log = _read(source, None, options)._log
    else:
        log = _gather(source, options, several_losses=True, scores=scores)
    labels = pd.Series("", log.table.index, dtype=object)
    if by is not None:
        labels, names = labels_of(log, by, baseline), log.table["name"]
        # A log may name its recipe on one of its rows only.
        said = labels.where((labels != "") & (names != "")).groupby(names).transform("first")
        labels = labels.mask((labels == "") & said.notna(), said)
    runs = screened(by_run(by_epochs(replace(log, table=log.table.assign(**{GROUP: labels})))), _COPIES)
    ends = one_a_run(runs._log, runs._table)
    named = tuple(each for wanted in scores for each in metrics.named_by(wanted, log.headers))
    return Grouped(runs, records_of(runs._log, ends, named), tuple(ends[GROUP]), log.losses)


def read_live(source: Source, **options: Unpack[Reading]) -> Runs:
    """Runs in progress. Rows that name no run are one run's, and nothing is judged by its last loss."""
    if isinstance(source, Runs):
        return _read(source, LIVE, options)
    if isinstance(source, list | tuple) and source[1:]:
        source = [
            each.assign(name=f"run {number}")
            if isinstance(each, pd.DataFrame)
            and not selection.name_column(list(map(str, each.columns)), None)
            else each
            for number, each in enumerate(source, 1)
        ]
    log = by_run(along_epochs(named_by_file(_gather(source, options, several_losses=True, live=True))))
    return screened(with_true_steps(with_blowups(with_enough_points(log))), LIVE)


def _read(source: Source, screens: Screens | None, options: Reading) -> Runs:
    source = as_table(source)
    if not isinstance(source, Runs) or options.keys() - _NOT_OF_CELLS:
        log = with_blowups(by_run(by_epochs(_gather(source, options))), live=False)
        return screened(log, EVERY if screens is None else screens)
    log, wanted = source._log, several(options.get("loss"))
    if (told := options.get("continued")) is not None and told != log.continued:
        log = from_checkpoints(replace(log, options=log.options._but(continued=told), continued=False))
    if wanted == (ANY,):
        log = log.with_losses(columns.every_loss(source.metrics))
    elif wanted and wanted != (log.loss_name,):
        log = log.with_losses(columns.find_all(log.headers, wanted, "--loss-column"))
    screens = source._screens if screens is None else screens
    return source if log is source._log and screens == source._screens else screened(log, screens)


def _gather(source: Any, given: Reading, **needs: Any) -> Log:
    options, source = ReadOptions(**given, **needs), source.frame if isinstance(source, Runs) else source
    inputs = source if isinstance(source, list | tuple) else [source]
    if not (raws := sources.load_all(inputs, options)):
        raise InputError("No input was given. Name a table of runs.")
    extras = [] if options.join is None else sources.load(options.join, ReadOptions())[:1]
    may_ask = sum(len(raw.frame) for raw in raws) < _FEW_ROWS or any(
        columns.preferred_losses(columns.candidates(raw.frame, "loss"))[1:] for raw in raws
    )
    kept = raws.copy() if may_ask and not options.several_losses else []  # or each is let go once it is read
    try:
        return gather(raws, extras, options)
    except SeveralLossesError:
        if not kept or not (log := gather(kept, extras, options._but(loss=ANY))).continued:
            raise
        return log  # new and old data each have their answer


def _check_measured(runs: Runs, *, sized: bool) -> None:
    """A law needs losses, and something that they depend on."""
    log, name = runs._log, runs.sources[0].name
    headers = [
        *log.chosen.values(),
        *(each for each in log.headers if each not in (*columns.TIDY, *log.chosen)),
    ]
    if not log.losses:
        raise no_loss(name, headers)
    if not sized:
        return
    if trainer := log.derived.get(UNSIZED):
        raise InputError(
            f"{name} is a log of {trainer}, which gives no model size, and its FLOPs are not 6ND. "
            "Give `--run-size`, or `--join` a table of sizes by run name."
        )
    if {*log.chosen, *log.derived} & {*columns.VARIABLES}:
        return
    if "epoch_progress" in log.table:
        raise InputError(
            f"{name} counts epochs, but neither steps nor tokens. Give the whole run's tokens with "
            f"`--planned-tokens`."
        )
    if "step" in log.table:
        raise InputError(
            f"{name} gives steps, but no tokens and no model size. Give `--batch-tokens`, the tokens in a "
            f"step, "
            "or name their column with `--tokens-column`. A forecast needs the size too: give `--run-size`, "
            "or "
            "`--join` a table of sizes by run name."
        )
    raise InputError(
        f"{name} gives no model size, tokens or FLOPs. Its columns are: {listing(headers, 20)}. Name one "
        f"with "
        "`--params-column`, `--tokens-column` or `--flops-column`. For a training log, give `--run-size`, or "
        "`--join` a table of sizes by run name."
    )


def _finished(runs: Runs, *, sized: bool = True) -> Runs:
    _check_measured(runs, sized=sized)
    if len(runs):
        return runs
    reasons = listing((f"{each.name}: {each.reason}" for each in runs.excluded), 3)
    remedy = "name other columns"
    if {"steps", "planned_tokens"} & set(runs._table) and runs._table["loss"].notna().any():
        remedy = "pass `--keep stopped-early`. For a run in progress, use `losscast watch`"
    raise DataError(f"No row of {runs.sources[0].name} is a usable run ({reasons}). Mend them, or {remedy}.")


def read_rates(source: PathLike | Frame) -> tuple[Array, Array]:
    """A schedule's tokens and learning rates, in order."""
    raw = sources.load(source, ReadOptions())[0]
    found = [columns.candidates(raw.frame.columns, role) for role in ("tokens", "lr")]
    if not all(found):
        raise InputError(
            f"A schedule needs the columns tokens and lr, and {raw.name} has: {listing(raw.frame.columns)}."
        )
    mark = numbers.decimal_mark(raw.frame[each[0]] for each in found)
    tokens, rates = (
        numbers.parse(raw.frame[each[0]], mark) * (columns.unit_of(each[0]) or 1) for each in found
    )
    if (bad := ~((tokens >= 0) & (rates >= 0) & np.isfinite(tokens + rates))).any() or not rates.any():
        raise InputError(
            f"Row {raw.frame.index[bad.argmax()]} of {raw.name} needs tokens and a learning rate above zero."
        )
    return np.sort(tokens), rates[np.argsort(tokens, kind="stable")]
