"""The forecast that a run is launched on."""

import hashlib
import json
from datetime import date
from typing import Any

from losscast.ladder.measured import UNMEASURED
from losscast.ladder.spec import Ladder, Promise
from losscast.ladder.traits import traits_of
from losscast.planning.solve import Solution
from losscast.results import plain
from losscast.runs.table import Runs
from losscast.transformer.config import read_config
from losscast.units import human
from losscast.version import __version__

_SAME_SHARE = 0.01
_PADDING = 0.05  # of a vocabulary
_WASTEFUL = 3  # times both the measured batch and the usual one for a run so long


def unlike_the_runs(found: Solution, ladder: Ladder) -> str:
    """What the run changes of the recipe that its forecast was fitted on."""
    (spec,), measured, unlike = ladder.runs, found.problem.measured, []
    own, theirs = (
        {name: each / sum(one.values()) for name, each in one.items()}
        for one in (spec.weights, measured.weights)
    )
    if own and any(abs(own.get(name, 0) - theirs.get(name, 0)) > _SAME_SHARE for name in {*own, *theirs}):
        unlike.append("another mixture of data")
    if measured.context not in (None, spec.context):
        unlike.append(f"a context of {spec.context:,}, not {measured.context:,}")
    if measured.schedule and not measured.kind:
        unlike.append(f"a linear schedule in place of {measured.schedule[:40]}")
    unlike += [
        f"{name} {each}, not {measured.traits[name][:40]}"
        for name, each in traits_of(spec.config).items()
        if measured.traits.get(name, each) != each
    ]
    shape = ladder.shape(spec)
    run = (ladder.params(spec), spec.tokens, shape.params)
    batches = [each.settings(*run).batch_tokens for each in (measured, UNMEASURED)]
    if spec.batch_tokens > _WASTEFUL * max(batches):
        unlike.append(f"a batch of {human(spec.batch_tokens)} tokens, not {human(batches[0])}")
    vocab = shape.vocab
    if measured.vocab and abs(vocab / measured.vocab - 1) > _PADDING:
        unlike.append(f"a vocabulary of {vocab:,}, not {measured.vocab:,.0f}")
    return " and ".join(unlike)


def _rows(runs: Runs | None) -> Any:
    """Every column of the runs in use, in no order."""
    if runs is None:
        return None
    frame = runs.frame.drop(columns="name")
    return sorted(frame[sorted(frame)].to_csv(index=False).splitlines())


def _digest(found: Solution, ladder: Ladder) -> str:
    problem, tuned = found.problem, found.problem.measured.tuned
    law = problem.law
    asked = problem.request.as_dict() | {
        "runs": problem.study and [_rows(problem.study.given), problem.study.given.columns["loss"]],
        "law": law if law is None or isinstance(law, str) else [law.law, plain(law.coefficients)],
        "settings": tuned and [tuned.law, tuned.mup, _rows(tuned.runs)],
        "like": read_config(problem.request.like) if problem.request.like is not None else None,
        "mix": None,  # what these two decide is in the run
        "trainer": None,
    }
    made = [__version__, asked, ladder.embeddings, ladder.row(ladder.runs[0])]
    return hashlib.sha256(json.dumps(made, sort_keys=True, default=str).encode()).hexdigest()


def promise_of(found: Solution, ladder: Ladder, low: float | None, high: float | None) -> Promise:
    (spec,), study, model = ladder.runs, found.problem.study, found.model
    return Promise(
        loss=model.loss or 0,
        low=low,
        high=high,
        level=found.problem.request.level if study else None,
        loss_column=study.given.columns["loss"] if study else None,
        params=model.params,
        tokens=model.tokens,
        batch_tokens=spec.batch_tokens,
        lr=spec.lr,
        date=date.today().isoformat(),
        inputs_sha256=_digest(found, ladder),
    )
