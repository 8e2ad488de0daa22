"""Size, tokens and FLOPs from whatever is known, and a caution wherever that could be wrong."""

import re
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.lazy import pd
from losscast.options import Fallback
from losscast.runs import columns, numbers, trainers
from losscast.runs.columns import MOST_ON_A_DEVICE
from losscast.runs.epochs import STREAMED, resets, unrolled
from losscast.runs.tidying.choosing import Chooser
from losscast.transformer.flops import other_factor
from losscast.units import positive

BY_STEPS, BY_PLAN = "steps x batch", "the plan"
_AGREE = 1.05
_MOST_PARTS = 10
_HEAD, _FEWEST_STEPS = 5000, 6  # rows
_SMALLEST_BATCH = 4096  # tokens
_MOST_SEQUENCES = 100_000  # a larger batch is counted in tokens
_SEQUENCE = 128  # sequence lengths are multiples of this, and a logged speed is rounded
UNSIZED = "unsized"  # among the derivations: the trainer whose FLOPs could not give a size
_EPOCH_SLACK = 0.02  # a last batch may run a little into the next epoch
_MOSTLY = 0.8  # of a count's changes are rises, which leaves room for restarts; of a speed's, half


@dataclass
class Derivation:
    """Completes `values`, which holds an array for each role."""

    values: dict[str, Array]
    run: Array  # a label for the rows of each run, as far as names and files tell
    chooser: Chooser
    chosen: dict[str, str]
    mark: str | None
    how: dict[str, str] = field(default_factory=dict)
    cautions: list[Caution] = field(default_factory=list)
    assumed: dict[str, Array] = field(default_factory=dict)  # by role, the rows that a default filled

    def complete(self) -> None:
        values, options = self.values, self.chooser.options
        if options.run_size is not None:
            self._note_default("params", options.run_size)
            self._fill("params", positive(options.run_size, "run-size"), "--run-size")
        self._over_epochs()
        self._tokens_of_one_step()
        self._prefixed_tokens()
        self._spread_tokens()
        self._batch()
        self._tokens_of_the_plan()
        if {"samples", "context"} <= values.keys():
            self._fill("tokens", values["samples"] * values["context"], "samples x context")
        if isinstance(options.batch_tokens, Fallback) and "tokens" not in values:
            self._note_default("batch_tokens", options.batch_tokens)
            self._fill("batch_tokens", options.batch_tokens, "--batch-tokens")
        if self._progress is not None and "batch_tokens" in values:
            self._cross_check()
            self._fill("tokens", self._progress * values["batch_tokens"], BY_STEPS)
        self._from_ratio()
        if options.planned_tokens is not None:
            self._from_plan(positive(options.planned_tokens, "planned-tokens"))
        if "flops" in values:
            self._summed_size()
            self._from_flops()
        self._repeats()
        self._steps_from_epochs()
        self._passed_over()

    def _repeats(self) -> None:
        values = self.values
        if {"tokens", "epochs"} <= values.keys():
            if "dataset" in columns.words(self.chosen.get("tokens", "")):  # it is passed over that often
                values["tokens"] = values["tokens"] * np.nan_to_num(values["epochs"], nan=1)
                self.how["tokens"] = f"{self.chosen['tokens']} x epochs"
            elif "steps" in values and len(np.unique(values["epochs"][values["epochs"] > 0])) == 1:
                return  # a plan in steps overrides a trainer's default number of epochs
            self._fill("unique_tokens", values["tokens"] / np.maximum(values["epochs"], 1), "tokens / epochs")

    @property
    def _progress(self) -> Array | None:
        return self.values.get("step", self.values.get("steps"))

    def _numbers(self, header: str) -> Array:
        return numbers.parse(self.chooser.frame[header], self.mark or ".") * (columns.unit_of(header) or 1)

    def _fill(self, role: str, computed: Any, how: str) -> None:
        if role not in self.values:
            self.how[role] = how
        known = self.values.get(role, np.full(len(self.run), np.nan))
        self.values[role] = np.where(np.isnan(known), computed, known)

    def _note_default(self, role: str, given: object) -> None:
        if isinstance(given, Fallback):
            self.assumed[role] = np.isnan(self.values.get(role, np.full(len(self.run), np.nan)))

    def _from_ratio(self) -> None:
        found = self.chooser.candidates("ratio")
        if found and "params" in self.values and not {"tokens", "flops", "step"} & self.values.keys():
            self._fill("tokens", self.values["params"] * self._numbers(found[0]), f"size x {found[0]}")

    def _over_epochs(self) -> None:
        headers = columns.spelt(self.chooser.filled, "epoch")
        if (
            "step" not in self.values
            or not headers
            or not numbers.holds_numbers(self.chooser.frame[headers[0]])
        ):
            return
        step, epoch = self.values["step"].copy(), self._numbers(headers[0])
        for rows in pd.Series(self.run).groupby(self.run).indices.values():
            rows = rows[np.isfinite(step[rows] + epoch[rows])]
            if resets(step[rows], epoch[rows]) and len(rows) > len(np.unique(step[rows])):
                step[rows], self.how["step"] = unrolled(step[rows], epoch[rows], np.nan), "epochs"
        self.values["step"] = step
        if "step" in self.how:
            self.cautions.append(caution("steps-by-epoch"))

    def _from_plan(self, planned: float) -> None:
        """A log that knows only what share of its plan is done."""
        values, frame = self.values, self.chooser.frame
        logged = "planned_tokens" in values or {"steps", "tokens"} <= values.keys()
        sizes = values.get("params", np.zeros(0))
        several = "tokens" in values and len(np.unique(sizes[sizes > 0])) > 1  # a default is one job's plan
        if not ((logged or several) and isinstance(planned, Fallback)):
            self._note_default("planned_tokens", planned)
            values["planned_tokens"] = np.full(len(self.run), planned)
        if "tokens" in values:
            return
        if {"step", "steps"} <= values.keys():
            self._fill("tokens", planned * values["step"] / values["steps"], BY_PLAN)
        elif headers := [each for each in ("epoch_progress", "epoch") if each in self.chooser.filled]:
            done = self._numbers(headers[0])
            stated = frame["planned_epochs"].astype(float).max() if "planned_epochs" in frame else np.inf
            count = stated if stated < STREAMED else max(np.ceil(np.nanmax(done) - _EPOCH_SLACK), 1)
            self._fill("tokens", planned * done / count, BY_PLAN)
            if np.isinf(stated):
                self.cautions.append(caution("epochs-assumed", epochs=count))

    def _tokens_of_one_step(self) -> None:
        """A count that does not grow, and is too small to be a whole run's, is the batch."""
        values = self.values
        if not {"tokens", "step"} <= values.keys() or "batch_tokens" in values or self.chooser.options.tokens:
            return
        tokens, step = values["tokens"], values["step"]
        rows = np.flatnonzero(np.isfinite(tokens + step))[:_HEAD]
        later = (np.diff(step[rows]) > 0) & (np.diff(self.run[rows]) == 0)
        if later.sum() < max(len(rows) / 2, _FEWEST_STEPS):
            return
        usual, size = np.median(tokens[rows]), np.fmin.reduce(values.get("params", [np.nan]))
        steady = np.ptp(np.quantile(tokens[rows], [0.1, 0.9])) < usual / 10 and usual >= _SMALLEST_BATCH
        grows = np.mean(np.diff(tokens[rows])[later] > 0) >= _MOSTLY
        if steady and not grows and (usual < _SMALLEST_BATCH * np.nanmax(step) / 4 or usual < size / 10):
            batch = pd.Series(values.pop("tokens")).groupby(self.run).transform("mean").to_numpy()
            values["batch_tokens"], self.chosen["batch_tokens"] = batch, self.chosen.pop("tokens")
            self.cautions.append(caution("tokens-guessed/batch", header=self.chosen["batch_tokens"]))

    def _tokens_of_the_plan(self) -> None:
        """A config's count stands on every line of a log. The steps say how much of it is done."""
        values = self.values
        if (
            not {"tokens", "step", "batch_tokens"} <= values.keys()
            or {"steps", "planned_tokens"} & values.keys()
        ):
            return
        whole = "batch_tokens" not in self.how or "global" in columns.words(self.chosen.get("batch_size", ""))
        tokens, steps = (pd.Series(values[each]).groupby(self.run).nunique() for each in ("tokens", "step"))
        if whole and "tokens" in self.chosen and tokens.max() == 1 and steps.max() >= _FEWEST_STEPS:
            values["planned_tokens"], self.chosen["planned_tokens"] = (
                values.pop("tokens"),
                self.chosen.pop("tokens"),
            )

    def _steps_from_epochs(self) -> None:
        """A plan in epochs, where the log counts their fractions. Whole ones may count from 0 or from 1."""
        values, headers = self.values, columns.spelt(self.chooser.filled, "epoch")
        if (
            not (headers and {"step", "epochs"} <= values.keys())
            or {"steps", "planned_tokens"} & values.keys()
        ):
            return
        if ((epoch := self._numbers(headers[0])) % 1 > 0).any():
            step, done = (
                pd.Series(each).groupby(self.run).transform("max") for each in (values["step"], epoch)
            )
            share = (done / values["epochs"]).where(done < values["epochs"] - _EPOCH_SLACK, 1)
            self._fill("steps", (step / share.where(share > 0)).round().to_numpy(), "epochs")

    def _prefixed_tokens(self) -> None:
        """A column such as `perf/tokens` is the last resort, and only if it grows with the steps."""
        if {"tokens", "flops", "batch_tokens"} & self.values.keys() or self.chooser.options.batch_tokens:
            return
        found = [
            each for each in self._mentioning("tokens") if columns.fits(re.split("[./]", each)[-1], "tokens")
        ]
        if len(found) != 1 or (self.chooser.trainer and self.chooser.trainer.keys.get("tokens")):
            return
        tokens = self._numbers(found[0])
        if {"batch_size", "context"} <= self.values.keys():  # the smaller of the two is one device's
            batches = self.values["batch_size"] * self.values["context"] * self.values.get("step", np.nan)
            if not (tokens > _AGREE * batches).sum() > np.isfinite(tokens).sum() / 2:
                return
        order = np.lexsort((self.values.get("step", tokens), self.run))
        order = order[np.isfinite(tokens[order])]
        growth = np.diff(tokens[order])[np.diff(self.run[order]) == 0]
        if "step" not in self.values or (growth > 0).sum() >= _MOSTLY * len(growth):
            self.values["tokens"], self.chosen["tokens"] = tokens, found[0]
            self.cautions.append(caution("tokens-guessed", header=found[0]))

    def _mentioning(self, role: str) -> list[str]:
        """The columns of numbers that are not read, and might hold a count."""
        spare = (each for each in self.chooser.headers if each not in self.chosen.values())
        found = (each for each in spare if columns.mentions(each, role) and not columns.is_metric(each))
        return [each for each in found if numbers.holds_numbers(self.chooser.frame[each])]

    def _spread_tokens(self) -> None:
        """Validation rows often carry only a step. They take their tokens from the rows around them."""
        if "step" not in self.values:
            return
        step = self.values["step"]
        for role in (role for role in ("tokens", "samples", "flops") if role in self.values):
            known = np.isfinite(self.values[role] + step)
            if known.all():
                continue
            for rows in pd.Series(self.run).groupby(self.run).indices.values():
                have, need = rows[known[rows]], rows[~known[rows]]
                if len(have) and len(need):
                    have = have[np.argsort(step[have], kind="stable")]
                    x, y = np.append(0, step[have]), np.append(0, self.values[role][have])
                    beyond = np.where(step[need] > x[-1] + 1, step[need] / x[-1], 1)
                    self.values[role][need] = np.interp(step[need], x, y) * beyond

    def _batch(self) -> None:
        values, trainer = self.values, self.chooser.trainer
        if (given := self.chooser.options.batch_tokens) is not None and not isinstance(given, Fallback):
            values["batch_tokens"] = np.full(len(self.run), positive(given, "batch-tokens"))
            values.pop("samples", None)
        elif trainer and trainer.steady_batch and {"tokens", "step"} <= values.keys():
            self._fill("batch_tokens", values["tokens"] / values["step"], "tokens / steps")
        elif trainer and trainer.speed and set(trainer.speed) <= set(self.chooser.filled):
            logged = pd.Series(np.prod(list(map(self._numbers, trainer.speed)), axis=0))
            batch = logged.groupby(self.run).transform("median").to_numpy()
            self._fill("batch_tokens", np.round(batch / _SEQUENCE) * _SEQUENCE, "speed x step time")
        elif "batch_tokens" not in values and np.nanmax(values.get("batch_size", 0)) >= _MOST_SEQUENCES:
            self._fill("batch_tokens", values["batch_size"], "batch size, in tokens")
        if "batch_tokens" in values or "context" not in values:
            return
        if "batch_size" not in values:
            if (micro := self.chooser.candidates("micro_batch")) and (
                replicas := self._replicas()
            ) is not None:
                sequences = self._numbers(micro[0]) * values["accumulation"] * replicas
                self._fill("batch_tokens", sequences * values["context"], "micro-batches x context")
            return
        sure = bool(trainer and trainer.headers_for("batch_size", [self.chosen["batch_size"]]))
        times: Any = 1.0
        if sure and trainer:
            factors = [trainers.matching(each, self.chooser.filled) for each in trainer.per_replica]
            if not all(factors):
                return
            times = np.prod([self._numbers(each[0]) for each in factors], axis=0)
        self.how["batch_tokens"] = "batch size x context"
        if not sure and "accumulation" in values and "global" not in columns.words(self.chosen["batch_size"]):
            times = np.nan_to_num(values["accumulation"], nan=1.0)
            self.how["batch_tokens"] += " x accumulation"
            # nanoGPT, which calls its context a block, counts every device's steps in its accumulation.
            per_device = (values["batch_size"] <= MOST_ON_A_DEVICE).all() and "block" not in self.chosen[
                "context"
            ]
            if per_device and (replicas := self._replicas()) is not None:
                times = times * replicas
                self.how["batch_tokens"] += " x devices"
        values["batch_tokens"] = values["batch_size"] * values["context"] * times
        if "tokens" not in values and self._progress is not None and not sure:
            self.cautions.append(caution("tokens-from-batch-size", batch=self.how["batch_tokens"]))

    def _replicas(self) -> Array | None:
        """Where the accumulation is given too, and no model is spread over devices."""
        chips, per_node, nodes, sharding = (
            list(map(self._numbers, self.chooser.candidates(role)))
            for role in ("chips", "chips_per_node", "nodes", "sharding")
        )
        if per_node and nodes:
            chips.append(per_node[0] * nodes[0])
        if not chips or "accumulation" not in self.values or any((each > 1).any() for each in sharding):
            return None
        return chips[0] if (chips[0] > 0).all() else None

    def _cross_check(self) -> None:
        """Tokens are given twice. A whole factor between them is the sign of a count for one device."""
        if "tokens" not in self.chosen or (self.chooser.trainer and "tokens" in self.chooser.trainer.keys):
            return
        if not self._summed_batches():
            self._compare(self._progress * self.values["batch_tokens"], BY_STEPS)

    def _summed_batches(self) -> bool:
        """Under a batch that grows, steps x batch is too many, but each step still adds its own batch."""
        batch = self.values["batch_tokens"]
        if "step" not in self.values or (batch == batch[:1]).all():  # most logs, which need no sorting
            return False
        order = np.argsort(self.run, kind="stable")
        step, tokens, batch = (self.values[each][order] for each in ("step", "tokens", "batch_tokens"))
        known = np.isfinite(step + tokens) & (batch > 0)
        step, tokens, batch, run = step[known], tokens[known], batch[known], self.run[order][known]
        later = (np.diff(step) > 0) & (np.diff(run) == 0)
        if later.sum() < _FEWEST_STEPS or not np.diff(batch)[later].any():
            return False
        added = np.diff(tokens)[later] / (np.diff(step) * (batch[1:] + batch[:-1]) / 2)[later]
        return bool(1 / _AGREE < np.median(added) < _AGREE)

    def _compare(self, other: Array, what: str) -> None:
        ratios = other / self.values["tokens"]
        ratios = ratios[np.isfinite(ratios) & (ratios > 0)]
        if len(ratios) and abs(np.log(np.median(ratios))) > np.log(_AGREE):
            self.cautions.append(
                caution("tokens-disagree", header=self.chosen["tokens"], other=what, ratio=np.median(ratios))
            )

    def _summed_size(self) -> None:
        """Where size is split by part, the logged FLOPs show which sum its owner meant."""
        values, chooser = self.values, self.chooser
        parts = [
            header
            for header in chooser.headers
            if columns.mentions(header, "params")
            and not columns.fits(header, "params")
            and not columns.fits(header, "active_params")
            and numbers.holds_numbers(chooser.frame[header])
        ]
        if (
            chooser.options.params
            or "total_params" in values
            or "tokens" not in values
            or not 2 <= len(parts) <= _MOST_PARTS
        ):
            return
        meant = other_factor(values["flops"], values["tokens"])
        rows = np.flatnonzero(np.isfinite(meant))[:200]
        sizes = {header: self._numbers(header) for header in parts}

        def mismatch(size: Array) -> float:
            logs = np.log(meant[rows] / size)
            return float(np.nan_to_num(abs(logs.mean()) + 3 * logs.std(), nan=np.inf))

        def rank(chosen: tuple[str, ...]) -> tuple[float, int, bool]:
            # An untied head and its embedding are equally large, and only the head costs FLOPs.
            headless = not any("head" in header.lower() for header in chosen)
            return (
                round(mismatch(np.sum([sizes[each][rows] for each in chosen], axis=0)), 3),
                len(chosen),
                headless,
            )

        if not len(rows):
            return
        best = min((each for count in range(len(parts)) for each in combinations(parts, count + 1)), key=rank)
        present = mismatch(values["params"][rows]) if "params" in values else np.inf
        if rank(best)[0] < min(present - 0.1, 0.5):
            values["params"], self.how["params"] = (
                np.sum([sizes[each] for each in best], axis=0),
                " + ".join(best),
            )
            self.chosen.pop("params", None)
            self.cautions.append(caution("size-summed", parts=self.how["params"]))

    def _from_flops(self) -> None:
        values, trainer = self.values, self.chooser.trainer
        if trainer and "flops" in trainer.keys:  # each counts FLOPs its own way, and none by 6ND
            if "params" not in values:
                self.how[UNSIZED] = trainer.name
            if not {"params", "tokens"} <= values.keys():
                del values["flops"], self.chosen["flops"]
            return
        if "params" in values:
            self._fill("tokens", other_factor(values["flops"], values["params"]), "FLOPs by 6ND")
        if "tokens" in values:
            sizes = other_factor(values["flops"], values["tokens"])
            if "step" in values and "params" not in values:  # rounding must not split one run into many
                steady = pd.Series(sizes).groupby(self.run).transform("median").to_numpy()
                sizes = np.where(np.abs(sizes / steady - 1) < 0.1, steady, sizes)
            self._fill("params", sizes, "FLOPs by 6ND")

    def _passed_over(self) -> None:
        chooser, trainer = self.chooser, self.chooser.trainer
        if trainer and "tokens" not in self.values and "params" in self.values:
            self.cautions.append(caution("tokens-unknown", advice=trainer.tokens_advice))
        elif "tokens" not in self.values and (found := self._mentioning("tokens")):
            self.cautions.append(caution("tokens-unknown/passed-over", headers=list(map(repr, found))))
        spare = [header for header in chooser.headers if header not in self.chosen.values()]
        if "tokens" in self.chosen and not chooser.options.tokens and not chooser.ours:
            for header in (each for each in chooser.candidates("tokens") if each in spare):
                self._compare(self._numbers(header), repr(header))
        sizes = chooser.candidates("params") if "params" in self.chosen else []
        for total in (each for each in sizes if each in spare and "total" in columns.words(each)):
            if (self._numbers(total) > 2 * self.values["params"]).all():
                self.cautions.append(caution("total-unused", total=total, params=self.chosen["params"]))
        for role in ("params", "tokens"):
            if self.how.get(role, "-") not in ("FLOPs by 6ND", BY_STEPS):
                continue
            if (found := self._mentioning(role)) or role == "params":
                entry = "derived/candidates" if found else "derived"
                self.cautions.append(
                    caution(entry, role=role, how=self.how[role], headers=list(map(repr, found)))
                )
