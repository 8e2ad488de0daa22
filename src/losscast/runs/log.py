"""The typed log: every row that was read, by run and in time order, before any is judged."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution
from losscast.frozen import Frozen
from losscast.lazy import pd
from losscast.runs import columns, numbers
from losscast.runs.options import ReadOptions
from losscast.runs.raw import SOURCE, Origin, family_of, launch_of
from losscast.runs.record import Restart, Run, Stated
from losscast.runs.rows import RUN
from losscast.units import LARGEST

CONVERTED = "__loss "  # before a header: that column as a loss
_SETTING = re.compile(r"(?i)\d[mb](?![a-z])|(?:seed|lr|wd|bs)[_=-]?[\d.e-]+")
_MOST_FOLLOWED = 8  # further training losses are parts of these, and only cost time


def stored_as(header: str) -> str:
    """Where an input's column lies, if its header is one of ours."""
    return f"{header} (unused)" if header in (*columns.TIDY, *columns.COUNTS, *columns.LESSER) else header


def _is_launch(stepless: Run, source: str, params: float) -> bool:
    """Of the job that another file logs. A number in a name may also be a size, a seed or a setting."""
    own, its = (Path(each).with_suffix("") for each in (stepless.source, source))
    if own == its:
        return True
    other_size = abs((stepless.stated.params or params) / params - 1) > 0.02
    settings = [_SETTING.findall(each.name) for each in (own, its)]
    return family_of(str(own)) == family_of(str(its)) and not other_size and settings[0] == settings[1]


@dataclass(frozen=True)
class Log:
    """A loss is NaN where none was logged, and infinite where what was logged is no usable number."""

    table: Any
    options: ReadOptions
    origins: tuple[Origin, ...]
    losses: tuple[str, ...]  # the columns that the loss is, or is the mean of
    chosen: dict[str, str]  # role: header
    derived: dict[str, str]  # role: how it was computed
    stated_units: set[str]
    embeddings: set[str]
    decimal: str | None
    trainers: tuple[str, ...]
    cautions: tuple[Caution, ...]
    traps: frozenset[str] = frozenset()  # headers that its trainer uses for something else than they say
    restarts: Mapping[int, tuple[Restart, ...]] = Frozen({})  # by run
    stepless: tuple[Run, ...] = ()  # the console logs that hold no step
    unused: frozenset[str] = frozenset()  # the project's defaults that do not fit it
    continued: bool = False  # whether its runs start from checkpoints, from which its tokens then count
    counted_from: float = 0.0  # the base's tokens, if the input's own counts included them

    @cached_property
    def not_begun(self) -> tuple[Run, ...]:
        """Jobs that have stated their settings and taken no step, and are no launch of another."""
        stated = [run for run in self.stepless if run.stated != Stated()]
        sizes = self.table["params"].groupby(self.table[SOURCE]).last() if stated else {}
        return tuple(run for run in stated if not any(_is_launch(run, *each) for each in sizes.items()))

    @property
    def crashed(self) -> set[str]:
        """The files of launches that end in a crash, without saying that training is over."""
        endings = [(each.name, each.ending) for each in self.origins]
        endings += [(each.source, each.ending) for each in self.stepless]
        done = {launch_of(name) for name, ending in endings if ending.completed}
        dead = {launch_of(name) for name, ending in endings if ending.crash} - done
        return {name for name, _ in endings if launch_of(name) in dead}

    @cached_property
    def is_of_results(self) -> bool:
        """Whether it has a row for each of several runs, and no curve."""
        return bool(self.table[RUN].is_unique and not self.table[SOURCE].is_unique)

    @property
    def loss_name(self) -> str:
        return f"the mean of {len(self.losses)} losses" if self.losses[1:] else "".join(self.losses)

    @property
    def headers(self) -> list[str]:
        """The input's own, of the columns that could be a loss."""
        stored = self.table.columns.drop("loss").tolist()
        return ["loss" if each == stored_as("loss") else each for each in stored if each[:2] != "__"]

    def is_perplexity(self, header: str) -> bool:
        return columns.is_perplexity(header) if self.options.perplexity is None else self.options.perplexity

    def loss_in(self, table: Any, header: str) -> Array:
        """A column of this log's rows as a loss. It is converted from its own cells, and only once."""
        if CONVERTED + header in table:
            return np.asarray(table[CONVERTED + header])
        cells = table.get(stored_as(header), table.get(header))
        loss = numbers.parse(cells, self.decimal, stated=bool(self.options.decimal))
        if self.is_perplexity(header):
            loss = np.log(loss, where=loss > 0, out=np.zeros(len(loss)))
        return np.select([cells.isna(), (loss > 1 / LARGEST) & (loss < LARGEST)], [np.nan, loss], np.inf)

    def training_losses(self) -> list[Array]:
        """The other losses that are logged at every step, and so show trouble first."""
        found = [each for each in columns.candidates(self.headers, "loss") if not columns.is_held_out(each)]
        found = [each for each in found if each != self.loss_name and not columns.is_auxiliary(each)]
        return [self.loss_in(self.table, each) for each in found[:_MOST_FOLLOWED]]

    def with_losses(self, headers: Sequence[str]) -> "Log":
        """The same rows, with the mean of these columns as their loss. A row needs every one of them."""
        if not headers:
            return self
        found = {CONVERTED + each: self.loss_in(self.table, each) for each in headers}
        mean = np.sort(list(found.values()), axis=0).mean(axis=0)  # sorted, so that order cannot round it
        fresh = {name: loss for name, loss in found.items() if name not in self.table}
        table = self.table.assign(loss=mean)
        return replace(self, table=table.join(pd.DataFrame(fresh, table.index)), losses=tuple(headers))
