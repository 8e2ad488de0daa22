"""The column for each role: the user's word first, then the trainer's conventions, then the headers."""

from functools import cached_property
from typing import Any

import numpy as np

from losscast.cautions import listing
from losscast.errors import InputError
from losscast.lazy import pd
from losscast.runs import columns, metrics, numbers, selection, trainers
from losscast.runs.columns import COUNTS, LESSER
from losscast.runs.options import ANY, ReadOptions

_LONG_LOG = 4  # rows a run
_MOST_LISTED = 101  # rows
_MOST_EMBEDDINGS = 2 * 300_000 * 3  # two tables of 300k tokens, at a width of 3 cube roots of the size


class SeveralLossesError(InputError):
    pass


def no_loss(name: str, headers: list[str]) -> InputError:
    return InputError(
        f"{name} has no column of losses that losscast recognises. Its filled columns are: "
        f"{listing(headers, 20)}. Name it with `--loss-column`."
    )


class Chooser:
    def __init__(self, frame: Any, name: str, options: ReadOptions) -> None:
        self.frame, self.name, self.options = frame, name, options
        every = [header for header in frame.columns if not header.startswith("__")]
        self.ours = tuple(every[: len(columns.TIDY)]) == columns.TIDY  # a table that losscast wrote
        self.every, self.trainer = every, None if self.ours else trainers.recognise(every)

    @cached_property
    def filled(self) -> list[str]:
        used = dict(zip(self.frame.columns, self.frame.notna().to_numpy().any(axis=0), strict=True))
        return [header for header in self.every if used[header]]

    @cached_property
    def headers(self) -> list[str]:
        traps = set(trainers.matching(self.trainer.traps, self.filled)) if self.trainer else set()
        return [header for header in self.filled if header not in traps]

    def candidates(self, role: str) -> list[str]:
        known = self.trainer.headers_for(role, self.headers) if self.trainer else []
        if self.ours and role in self.every:
            return [role] if role in self.filled or role == "loss" else []
        found = known or (columns.candidates(self.headers, role) if role in (*columns.ROLES, "loss") else [])
        if role != "loss":
            return [header for header in found if numbers.holds_numbers(self.frame[header])]
        # A benchmark's loss is not the model's, and a setting such as `log_validation_ppl=False` is no loss.
        every = [each for each in columns.candidates(self.headers, role) if self._measures(each)]
        general = [each for each in every if "downstream" not in columns.words(each)] or every
        general = [each for each in general if not self._closes_a_curve(each, general)]
        held_out = list(filter(columns.is_held_out, general))
        return columns.preferred_losses(
            known if any(map(columns.is_held_out, known)) else held_out or known or general or found
        )

    def _closes_a_curve(self, header: str, losses: list[str]) -> bool:
        """As `final_val_loss` does on the last line of a log of `val_loss`."""
        if "final" not in (spelt := columns.words(header)) or not columns.candidates(self.headers, "step"):
            return False
        curves = (each for each in losses if {*columns.words(each), "final"} == set(spelt))
        return any(self.frame[each].count() > 2 * self.frame[header].count() for each in curves)

    def _is_plan(self, header: str, counts: list[str]) -> bool:
        """A count of tokens that stands still, while another rises towards it."""
        own, *others = (
            numbers.parse(self.frame[each], self.options.decimal or ".") * (columns.unit_of(each) or 1)
            for each in (header, *counts)
        )
        kinds = pd.Series(own).nunique()
        return any(
            pd.Series(each).nunique() > _LONG_LOG * kinds and not (each > 1.05 * own).any() for each in others
        )

    def _measures(self, header: str) -> bool:
        cells = self.frame[header]
        first = cells.iloc[cells.notna().to_numpy().argmax()]
        return str(first).lower() in ("nan", "inf") or numbers.holds_numbers(cells)

    @cached_property
    def losses(self) -> list[str]:
        """Those that the user asked for. A swarm of mixtures is about all of its own."""
        swarm = self.options.loss is None and len(columns.domains_in(self.headers)) > 1
        if self.options.losses == (ANY,) or (swarm and len(self.candidates("loss")) > 1):
            return columns.every_loss(self.headers)
        if self.options.several_losses and self.options.loss is None:
            return columns.overall_losses(self.candidates("loss"))
        return columns.find_all(self.every, self.options.losses, "--loss-column")

    def _main(self, role: str, found: list[str], *, needed: bool = True) -> str | None:
        flag = f"--{role}-column"
        if role != "loss" and (wanted := getattr(self.options, role)) is not None:
            return columns.find(self.every, wanted, flag)
        found = [header for header in found if columns.words(header) == (role,)] or found
        if role == "loss":
            overall = columns.of_no_set(found)
            overall = [each for each in overall if "final" in columns.words(each)] or overall
            found = overall if len(overall) == 1 else found
        if len(found) > 1 and needed:
            several = (", or all with `--loss-column '*'`") if (role == "loss") else ""
            raise (SeveralLossesError if role == "loss" else InputError)(
                f"Several columns could be the {role}: {listing(found, 15)}. Choose one with "
                f"`{flag}`{several}."
            )
        return found[0] if len(found) == 1 else None

    def _sizes(self) -> dict[str, str | None]:
        """With an active size beside a total one, the active size is `params`."""
        whole, active = self.candidates("params"), self.candidates("active_params")
        whole = whole or (
            [] if active or self.options.run_size or self.options.join is not None else self._named_by_size()
        )
        totals = [header for header in whole if "total" in columns.words(header)]
        if not active and not (self.ours and totals == [] and "total_params" in self.filled):
            size = self._main("params", whole)
            sparse = size and size not in totals and len(totals) == 1 and self._has_experts(size, totals[0])
            return {"params": size, "total_params": totals[0] if sparse else None}
        size = self._main("params", active or whole)
        rest = [header for header in (["total_params"] if self.ours else totals or whole) if header != size]
        alike = [
            header
            for header in rest
            if columns.embeddings_of(header) != "excluded" or columns.embeddings_of(size or "") == "excluded"
        ]
        return {"params": size, "total_params": next((each for each in alike if each in self.filled), None)}

    def _named_by_size(self) -> list[str]:
        """A column `Model` that holds nothing but sizes, such as 160M."""
        found = {
            each: selection.text_of(self.frame[each].dropna()) for each in columns.spelt(self.filled, "model")
        }
        return [each for each, cells in found.items() if cells.str.fullmatch(r"(?i)[\d.,]+ ?[mb]").all()]

    def _has_experts(self, size: str, total: str) -> bool:
        """`total_params` may only add embeddings to `params`. This is whether it must add more."""
        part, whole = (
            numbers.parse(self.frame[each], self.options.decimal or ".") * (columns.unit_of(each) or 1)
            for each in (size, total)
        )
        of_one_size = pd.Series(whole).groupby(part)
        varied = (of_one_size.max() > 1.5 * of_one_size.min()).any()
        return bool(
            columns.candidates(self.filled, "experts")
            or (whole - part > _MOST_EMBEDDINGS * np.cbrt(part)).any()
            or (varied and not columns.candidates(self.filled, "tokenizer"))
        )

    def _likeliest(self, role: str, headers: list[str]) -> str:
        if role in ("lr", "rate") and len(headers) > 1:  # beside the peak stands the rate as it decayed
            pick = max if role == "lr" else min
            return pick(headers, key=lambda each: np.nanmean(numbers.parse(self.frame[each], ".")))
        # Weights & Biases' own `_step` may count calls to its logger.
        return max(headers, key=lambda header: ("global" in columns.words(header), header == role))

    def _numbers_the_rows(self, header: str) -> bool:
        """As `step` or `iteration` does in a list of changes, each with its own description."""
        if not 1 < len(self.frame) <= _MOST_LISTED or self.trainer:
            return False
        counts = numbers.parse(self.frame[header], ".")
        counts = counts[np.isfinite(counts)]  # headings have none
        if not (len(counts) and counts[0] in (0, 1) and (np.diff(counts) == 1).all()):
            return False
        words = (
            selection.text_of(self.frame[each]).str.replace(r"[\W\d]", "", regex=True) for each in self.filled
        )
        fewest = min(max(len(counts) / 4, 3), max(len(counts), 2))
        return any(each[each.str.len() > 2].nunique() >= fewest for each in words)

    def choose(self) -> dict[str, str]:
        chosen = {
            "loss": self.losses[0] if self.losses else self._main("loss", self.candidates("loss")),
            **self._sizes(),
        }
        if chosen["loss"] is None and not (self.options.scores or any(map(metrics.is_score, self.filled))):
            raise no_loss(self.name, self.filled)
        tokens = self.candidates("tokens")  # a budget is what was trained on, unless another column says that
        seen = [each for each in tokens if not columns.fits(each, "planned_tokens")]
        if seen[1:] and not self.options.tokens and (plans := [h for h in seen if self._is_plan(h, seen)]):
            seen = [each for each in seen if each not in plans]
            chosen["planned_tokens"] = (self.candidates("planned_tokens") or plans)[0]
        chosen["tokens"] = self._main("tokens", seen or tokens)
        spare = bool(chosen["params"] and chosen["tokens"])
        chosen["flops"] = self._main("flops", self.candidates("flops"), needed=not spare)
        chosen["name"] = selection.name_column(self.filled, self.options.name)
        if self.options.lr is not None:
            chosen["lr"] = columns.find(self.every, self.options.lr, "--lr-column")
        logged = self.trainer.headers_for("rate", self.headers) if self.trainer else []
        for role in (role for role in (*COUNTS[1:], *LESSER) if role not in chosen):
            found = self.candidates(role) or (self.candidates("lr") if role == "rate" else [])
            if not found and role == ("step" if self.candidates("steps") else "steps"):
                found = self.candidates("steps_done")
            free = [
                each for each in found if each not in chosen.values() and (role != "lr" or each not in logged)
            ]
            if role == "rate":
                free = [header for header in free if header in logged or not self.options.lr]
            if role == "step":
                free = [each for each in free if not self._numbers_the_rows(each)]
            chosen[role] = self._likeliest(role, free) if free else None
        return {
            role: header
            for role, header in chosen.items()
            if header and (header in self.filled or role == "loss")
        }
