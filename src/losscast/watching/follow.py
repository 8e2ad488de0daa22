"""Looking at logs again and again. A look reads only their new lines, and no log can end the watch."""

import glob
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from losscast.errors import InputError, LosscastError
from losscast.runs.options import ReadOptions
from losscast.runs.raw import EmptyLogError
from losscast.runs.record import Run, Stated
from losscast.runs.sources import rotation
from losscast.runs.sources.tails import Tails
from losscast.watching.alarms import Key, key_of, paired
from losscast.watching.job import Job
from losscast.watching.judge import Judge
from losscast.watching.live import Live, named_apart
from losscast.watching.result import Watch
from losscast.watching.splicing import Splice
from losscast.watching.summary import watch_of

LONG = 1 << 20  # bytes of a log that are held whole
RECENT = 1 << 15  # the fewest that are held of a longer one


def _why(error: Exception) -> str:
    return (
        error.message
        if isinstance(error, LosscastError)
        else f"losscast failed on it: {type(error).__name__}."
    )


def _unread(run: Run, why: str) -> Run:
    return replace(run, ending=replace(run.ending, unread=why))


def _goes_on_in(old: Run, new: Run) -> bool:
    """Whether it was only moved or renamed: the other has its last loss, at the same place."""
    for each in old.of_kind("loss"):
        if (other := new.series.get(each.name)) and (sound := np.flatnonzero(np.isfinite(each.values))).size:
            return each.values[sound[-1]] in other.values[other.progress == each.progress[sound[-1]]]
    return False


@dataclass(frozen=True)
class _Chosen:
    """The forecast's loss, which recent lines alone may have too few evaluations to choose."""

    whole: Live
    recent: tuple[str, ...]


@dataclass
class _Death:
    """A crash on standard error, and where its run has been seen since."""

    size: int
    restarts: int
    places: set[float]


class Follower:
    """Unless it has followed these logs before, it refuses at its first look if it can read none."""

    def __init__(
        self, logs: Sequence[str], judge: Judge, note: Callable[[str], None], *, resumed: bool = False
    ) -> None:
        self._judge, self._note, self._begun = judge, note, resumed
        self._named = list(logs)
        if "-" in self._named:
            raise InputError("`--follow` needs a file. Send the job's output to one, as with `tee`.")
        self._tails, self._splices = Tails(), dict[Key, Splice]()
        self._chosen: _Chosen | None = None
        self._last = dict[Key, Live]()  # each run as it was last read
        self._deaths = dict[Path, _Death]()
        self._said, self._long = set[str](), dict[Path, int]()
        self._earlier = rotation.continued_from(list(map(Path, self._named)), ReadOptions())

    def close(self) -> None:
        self._tails.close()

    def look(self) -> tuple[Watch, list[Job]]:
        with self._tails.look():
            lives, errors = self._lives()
            if [run for live in lives for run in live.records if self._has_outlived_its_crash(run)]:
                lives, errors = self._lives()
        if errors and not (lives or self._begun) and not isinstance(first := errors[0][1], EmptyLogError):
            raise first
        lives += self._missing(lives, {name: _why(error) for name, error in errors})
        by_folder = all("*" in str(each.parent) and "*" not in each.name for each in map(Path, self._named))
        lives = named_apart(lives, may_be_more=by_folder)
        self._last = {key_of(run): replace(live, records=(run,)) for live in lives for run in live.records}
        jobs, table = self._judge.jobs(lives), lives[0].table
        try:
            result = watch_of(jobs, table)
        except Exception:
            if not self._begun:
                raise
            result = watch_of(jobs := list(map(self._if_it_can_be_judged, jobs)), table)
        said = {job.run.ending.unread for job in jobs} | {
            live.unread.message for live in lives if live.unread
        }
        for each in sorted(said - self._said - {""}):
            self._note(f"{each} Waiting for the log.")
        self._said, self._begun = said, True
        return result, jobs

    def _has_outlived_its_crash(self, run: Run) -> bool:
        """One on standard error stays at the end of that file while the next launch takes its steps.

        What was buffered may still come after it, but not at two looks, nor with a restart.
        """
        path, place = Path(run.ending.source), float(np.fmin(run.step, run.tokens))
        if not (run.ending.crash and path != Path(run.source) and path.is_file() and place > 0):
            return False
        size = len(self._tails.by_path[path].text) if path in self._tails.by_path else path.stat().st_size
        death = self._deaths.setdefault(path, _Death(size, len(run.restarts), {place}))
        death.places.add(place)
        if len(run.restarts) > death.restarts or len(death.places) > 2:
            self._tails.spent[path] = self._deaths.pop(path).size
            return True
        death.size = size
        return False

    def _if_it_can_be_judged(self, job: Job) -> Job:
        try:
            watch_of([job], None)
        except Exception as error:
            run = Run(name=job.run.name, source=job.run.source, stated=Stated())
            return self._judge.jobs([Live((_unread(run, _why(error)),), ())])[0]
        return job

    def _sources(self) -> list[str]:
        """A pattern that was quoted finds the files of later launches too."""
        found = list[str]()
        for each in self._named:
            matches = [] if Path(each).exists() else sorted(glob.glob(each))  # noqa: PTH207
            found += matches or [each]
        return list(dict.fromkeys([*found, *map(str, self._earlier)]))

    def _lives(self) -> tuple[list[Live], list[tuple[str, Exception]]]:
        """Together if they can be, since several files may be one run."""
        sources, reading = self._sources(), self._judge.asked.reading
        apart, errors = [], list[tuple[str, Exception]]()
        try:
            return [self._shortened(sources, self._joined(self._judge.read(sources, reading)))], []
        except Exception as error:
            if len(sources) == 1:
                return [], [(sources[0], error)]
        for group in rotation.by_live_file(sources):
            try:
                apart.append((group, self._judge.read(group, reading)))
            except Exception as error:
                errors.append((group[-1], error))
        if errors and apart[1:]:
            sources = [each for group, _ in apart for each in group]
            try:
                apart = [(sources, self._judge.read(sources, reading))]
            except Exception:
                return [self._joined(live) for _, live in apart], errors
        return [self._joined(live) for _, live in apart], errors

    def _joined(self, live: Live) -> Live:
        """With what its runs logged before the lines that are held."""
        tails = self._tails.by_path
        for source in (str(path) for path, tail in tails.items() if tail.begun_anew()):
            self._splices = {key: each for key, each in self._splices.items() if key[0] != source}
            self._chosen = self._chosen if self._splices else None
        same, records = paired(list(self._splices), list(map(key_of, live.records))), []
        for run in live.records:
            whole = self._splices[same[key_of(run)]].joined(run) if key_of(run) in same else run
            tail = tails.get(Path(run.source))
            records.append(_unread(whole, tail.lost) if tail and tail.lost else whole)
        if same and self._chosen and live.losses == self._chosen.recent:
            live = replace(live, losses=self._chosen.whole.losses, header=self._chosen.whole.header)
        return replace(live, records=tuple(records))

    def _shortened(self, sources: list[str], whole: Live) -> Live:
        """Let go of the middle of each long log, if the rest is shown to give the same runs."""
        tails = [
            each for path, each in self._tails.by_path.items() if len(each.text) > self._long.get(path, LONG)
        ]
        texts, recent = [each.text for each in tails], RECENT
        while tails and 4 * recent < max(map(len, texts)):
            for tail, text in zip(tails, texts, strict=True):
                tail.text = rotation.without_its_middle(text, recent, str(tail.path))
            if self._spliced(sources, whole):
                self._long |= {each.path: len(each.text) + recent for each in tails}
                return whole
            recent *= 4
        for tail, text in zip(tails, texts, strict=True):
            tail.text, self._long[tail.path] = text, 2 * len(text)
        return whole

    def _spliced(self, sources: list[str], whole: Live) -> bool:
        try:
            short = self._judge.read(sources, self._judge.asked.reading)
        except Exception:
            return False
        runs = {key_of(run): run for run in short.records}
        if runs.keys() != set(map(key_of, whole.records)):
            return False
        found = {key_of(run): each for run in whole.records if (each := Splice.of(run, runs[key_of(run)]))}
        if len(found) < len(runs):
            return False
        self._splices, self._chosen = found, _Chosen(replace(whole, records=(), table=None), short.losses)
        return True

    def _missing(self, lives: Sequence[Live], errors: dict[str, str]) -> list[Live]:
        """A run that cannot be read stands where it last did, and so falls silent."""
        read = [key_of(run) for live in lives for run in live.records]
        there, found = paired(list(self._last), read).values(), []
        new = [run for live in lives for run in live.records if key_of(run) not in self._last]
        for key, live in self._last.items():
            path, (run,) = Path(key[0]), live.records
            if not path.exists() and any(_goes_on_in(run, each) for each in new):
                continue
            why = next((each for name, each in errors.items() if path.is_relative_to(name)), "")
            if key not in there and (why or not (path.exists() or (run.ending.unread and not run.series))):
                found.append(replace(live, records=(_unread(run, why or f"{path} is gone."),), unread=None))
        kept = [Path(live.records[0].source) for live in found]
        for name, why in errors.items():
            if not any(path.is_relative_to(name) for path in kept):
                found.append(
                    Live((_unread(Run(name=Path(name).stem, source=name, stated=Stated()), why),), ())
                )
        return found
