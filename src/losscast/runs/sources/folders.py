"""A folder of logs: which files make up each run."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.lazy import pd
from losscast.runs import columns
from losscast.runs.options import ReadOptions
from losscast.runs.raw import PRINTED, SOURCE, EmptyLogError, Raw, as_written, check_shape, launch_of, natural
from losscast.runs.record import Run
from losscast.runs.sources import harness, last_words, rotation
from losscast.runs.sources.configs import SETTINGS_FILES, settings_in
from losscast.runs.sources.events import EVENTS, as_series, read_events
from losscast.runs.sources.formats import read_file
from losscast.runs.sources.histories import SET_FILE, of_split
from losscast.runs.sources.launches import LAUNCH, Launch, join_launches, with_snapshots

MAX_FOLDERS = 50_000
STATE = "trainer_state.json"
_TABLE = re.compile(r"(?i)(?!\.).*\.(csv|tsv|json|jsonl|ndjson|parquet)(\.gz)?")
_TEXT = re.compile(r"(?i)(?!\.)(.*\.(log|out|err|txt|[oe]\d+)([.-]\d[\d_-]*)?|[^.]+)(\.gz)?")
# A file or folder with such a name is part of the run that holds it, and names no run of its own.
_PART_FILE = re.compile(
    r"(?i)(wandb-|(train(ing)?|eval|val|all|final)[_-])?(metrics?|logs?|history|summary|results?|progress|"
    r"loss(es)?|stats|train|eval|val|"
    r"main|out(put)?|std(out|err)|console|rank[_-]?\d+)([_-]rank[_-]?\d+)?(\..*)?"
)
_RANK = re.compile(r"(?i)rank[_-]?(\d{1,9})")
_PART_FOLDER = re.compile(
    r"(lightning_|tensorboard_|tb_)?logs?|tb|tensorboard|csv|runs|files|train|eval|val(idation)?|"
    r"checkpoint-\d+|(rank|replica)_\d+"
)


def _run_folder(folder: Path, root: Path) -> Path:
    while folder != root and (_PART_FOLDER.fullmatch(folder.name) or LAUNCH.fullmatch(folder.name)):
        folder = folder.parent
    return folder


def _of_adapters(names: list[str]) -> list[str]:
    """Files such as `rank8.log` and `rank16.log` are a sweep of LoRA's rank. Processes count from 0 or 1."""
    ranks = {name: int(found[1]) for name in names if (found := _RANK.search(name))}
    return list(ranks) if len(set(ranks.values())) > 1 and min(ranks.values()) > 1 else []


def _name_of(folder: Path, root: Path) -> str:
    if folder != root and folder.name.startswith("checkpoint-") and (folder / STATE).is_file():
        folder = folder.parent
    if folder != root:
        return folder.relative_to(root).as_posix()
    real = Path(os.path.realpath(root))
    return (real.parent if real.name.startswith("checkpoint-") else real).name


class _Reader:
    def __init__(self, root: Path, options: ReadOptions, files: re.Pattern[str] = _TABLE) -> None:
        self.root, self.options, self.files = root, options, files
        self.settings: dict[Path, dict[str, Any]] = {}
        self.homes: dict[Path, Path] = {}  # the folder that a series' own belongs to
        self.skipped: list[str] = []
        self.stepless: list[Run] = []
        self.lossless: list[Launch] = []
        self.shared: list[str] = []  # configs that stand for several runs
        self.scored: list[Raw] = []  # the harness's results
        self.printed = defaultdict[Path, list[Path]](list)  # by run folder, where tables are read

    def settings_at(self, folder: Path) -> dict[str, Any]:
        """Those in a folder, and in the folders above it that belong to the same run."""
        if folder not in self.settings:
            part = folder != folder.parent and (
                _PART_FOLDER.fullmatch(folder.name) or LAUNCH.fullmatch(folder.name)
            )
            there = {each.name for each in folder.iterdir()}
            named = (name for name in SETTINGS_FILES if name.partition("/")[0] in there)
            present = [name for name in named if (folder / name).is_file()]
            self.settings[folder] = (self.settings_at(folder.parent) if part else {}) | settings_in(
                folder, present, self.options
            )
        return self.settings[folder]

    def logs_in(self, folder: Path, names: list[str]) -> tuple[list[Launch], list[Launch]]:
        """The parts of this folder's run, and the files that stand alone."""
        name, events = _name_of(folder, self.root), [folder / each for each in names if EVENTS in each]
        if STATE in names or "metrics.csv" in names:  # event files beside these repeat them
            names, events = [STATE] if STATE in names else names, []
        if events and (frame := read_events(events)) is not None:
            home, frame = as_series(folder, frame) if folder != self.root else (folder, frame)
            self.homes[folder] = home
            return [
                Launch(Raw.of(str(events[-1]), frame), _name_of(home, self.root), self.settings_at(home))
            ], []
        parts, alone, ends = [], [], dict[str, Any]()
        names_read = [each for each in names if self.files.fullmatch(each) and each not in SETTINGS_FILES]
        earlier = rotation.earlier_parts([folder / each for each in names_read], self.options)
        joined = {path.name for paths in earlier.values() for path in paths}
        trained = any(
            _PART_FILE.fullmatch(each) and columns.split_of(each) == "training" for each in names_read
        )
        swept = _of_adapters(names_read)
        for each in names_read:
            if each.startswith(harness.SAMPLES) or each in joined:
                continue
            path = folder / each
            is_part = each not in swept and (
                each == STATE or _PART_FILE.fullmatch(each) or (trained and SET_FILE.fullmatch(path.stem))
            )
            if not path.is_file() or (
                self.options.join and os.path.realpath(path) == os.path.realpath(self.options.join)
            ):
                continue
            run = path.stem if folder == self.root else name if is_part else f"{name}/{path.stem}"
            try:
                raw = rotation.read_parts(path, earlier.get(path, []), self.options)
            except InputError as error:
                optional = not is_part and (
                    ".json" in each or (self.files is _TEXT and not self.options.pattern)
                )
                if not (optional or isinstance(error, EmptyLogError)):
                    raise
                self.skipped.append(str(path))  # such as a tokenizer
                if isinstance(error, EmptyLogError) and error.run and path.suffix in PRINTED:
                    self.stepless.append(replace(error.run, name=run))
                continue
            if harness.NAME in raw.trainers:
                self.scored.append(raw)
            elif not columns.has_loss(raw.frame.columns, self.options.losses):
                self.skipped.append(str(path))
                self.lossless.append(Launch(raw, run, self.settings_at(folder)))
            elif is_part:
                parts.append(Launch(raw, name, self.settings_at(folder)))
            else:
                stem = Path(each.removesuffix(".gz")).stem
                alone.append(
                    Launch(raw, stem if folder == self.root else f"{name}/{stem}", self.settings_at(folder))
                )
        if len({columns.split_of(Path(log.raw.name).stem) for log in parts} - {None}) > 1:
            for log in parts:
                log.raw = replace(log.raw, frame=of_split(log.raw.frame, Path(log.raw.name).stem))
        if alone[1:]:  # they may be several runs, and then a config in a folder above is of none for sure
            beside = [each for each in SETTINGS_FILES if each in names]
            own = settings_in(folder, beside, self.options)
            self.shared += beside
            alone = [replace(log, settings=own) for log in alone]
        if len(alone) == 1 and not parts and folder != self.root:
            parts, alone = [replace(alone[0], name=name)], []
        if any(len(log.raw.frame) > 1 for log in parts):  # a summary repeats the log's end
            for log in (log for log in parts if len(log.raw.frame) == 1):
                ends |= {
                    h: cell for h, cell in log.raw.frame.iloc[0].items() if columns.candidates([h], "params")
                }
            parts = [replace(log, settings=ends | log.settings) for log in parts if len(log.raw.frame) > 1]
        elif parts[1:]:
            frame = pd.DataFrame(
                [{h: cell for log in parts for h, cell in log.raw.frame.iloc[0].items()}], dtype=object
            )
            parts = [replace(parts[0], raw=replace(parts[0].raw, frame=frame))]
        return parts, alone

    def walk(self) -> tuple[dict[Path, list[Launch]], list[Launch]]:
        runs, files = defaultdict[Path, list[Launch]](list), []
        for visited, (here, folders, names) in enumerate(os.walk(self.root)):
            if visited > MAX_FOLDERS:
                raise InputError(
                    f"{self.root} has over {MAX_FOLDERS:,} folders. Name the folder that holds the runs."
                )
            folders[:] = sorted((each for each in folders if not each.startswith(".")), key=natural)
            for path in (Path(here, each) for each in names if each.endswith(PRINTED)):
                if self.files is _TABLE and path.is_file():
                    self.printed[_run_folder(path.parent, self.root)].append(path)
            saves = [Path(here, each) for each in folders if re.fullmatch(r"checkpoint-\d+", each)]
            folder = next(
                (each for each in (Path(here), *saves[::-1]) if saves and (each / STATE).is_file()),
                Path(here),
            )
            if saves and folder == Path(
                here
            ):  # a model's config may have been saved only with its checkpoints
                self.settings[folder] = self.settings_at(saves[-1]) | self.settings_at(folder)
            if folder != Path(here) or STATE in names:
                folders.clear()  # its checkpoints and event files repeat the same run
                names = [STATE]
            parts, alone = self.logs_in(folder, sorted(names, key=as_written))
            files += alone
            if parts:
                runs[_run_folder(self.homes.get(folder, folder), self.root)] += parts
        return with_snapshots(runs, files)

    def not_begun(self, logs: list[Launch]) -> list[Launch]:
        """A row with no result for each folder that has a config like the others', and a log with no loss."""
        found, names = [], {log.name for log in logs} | {run.name for run in self.stepless}
        alike = {(Path(log.raw.name).name, frozenset(log.settings)): log for log in logs if log.settings}
        for path in map(Path, self.skipped):
            name, settings = (
                _name_of(_run_folder(path.parent, self.root), self.root),
                self.settings_at(path.parent),
            )
            if name not in names and (like := alike.get((path.name, frozenset(settings)))):
                blank = pd.DataFrame(None, [1], like.headers, dtype=object)
                found.append(Launch(Raw(str(path), blank, ()), name, settings))
                names.add(name)
        for log in self.lossless:  # its first record, with its plan
            planned = len(log.raw.frame) == 1 and columns.candidates(log.headers, "steps")
            like = next((each for each in logs if planned and set(log.headers) < set(each.headers)), None)
            if like and log.name not in names:
                found.append(
                    replace(log, raw=replace(log.raw, frame=log.raw.frame.reindex(columns=like.headers)))
                )
        return found

    def hear(self, runs: dict[Path, list[Launch]], alone: list[Launch]) -> None:
        """Give each run the crash that its console log ends in."""
        for folder, printed in self.printed.items():
            only = next(iter(runs.values())) if folder == self.root and len(runs) == 1 and not alone else ()
            for log in runs.get(folder, only):
                log.raw = last_words.with_crash(log.raw, printed, self.options)
            beside = [log for log in alone if Path(log.raw.name).parent == folder]
            for log in beside:
                own = [path for path in printed if path.stem == Path(log.raw.name).stem]
                log.raw = last_words.with_crash(log.raw, own if beside[1:] else printed, self.options)
            if not (beside or folder in runs or folder == self.root):
                self.skipped += map(str, printed)
                for run in last_words.stepless_in(printed, self.options):
                    self.stepless.append(replace(run, name=_name_of(folder, self.root)))


def _stacked(logs: list[Launch], name: str, *cautions: Caution) -> list[Raw]:
    """One frame for each set of columns, built in one go: pandas is slow with thousands of small ones."""
    of_run, kinds = defaultdict(set), defaultdict(list)
    for log in logs:
        of_run[log.name].update(log.headers)
    for log in logs:
        kinds[frozenset(of_run[log.name] | log.settings.keys())].append(log)
    raws = []
    for alike in kinds.values():
        sizes = [len(log.raw.frame) for log in alike]
        check_shape(sum(sizes), len(of_run[alike[0].name]) + len(alike[0].settings), name)
        frame = pd.concat([log.raw.frame for log in alike])
        sized = columns.candidates(of_run[alike[0].name], "params")
        own = [log.settings | {"name": log.name, SOURCE: log.raw.name} for log in alike]
        extra = (
            pd.DataFrame(own, dtype=object).iloc[np.repeat(range(len(alike)), sizes)].set_axis(frame.index)
        )
        if sized and "active_params" not in extra:  # a log's own size outranks a config's
            extra = extra.drop(columns=columns.candidates(extra.columns, "params"))
        is_table = (
            not columns.candidates(frame.columns, "step")
            and sized
            and frame[sized[0]].groupby(extra[SOURCE].to_numpy()).nunique().max() > 1
        )
        if is_table:  # of many runs, which its file's name does not name
            extra = extra.drop(columns="name")
        frame = pd.concat([frame, extra.drop(columns=frame.columns, errors="ignore")], axis=1)
        origins = tuple(origin for log in alike for origin in log.raw.origins)
        notes = (*cautions, *(note for log in alike for note in log.raw.cautions))
        raws.append(
            replace(
                alike[0].raw,
                name=name if alike[1:] else alike[0].raw.name,
                frame=frame,
                origins=origins,
                cautions=notes,
            )
        )
    return raws


def read_folder(root: Path, options: ReadOptions) -> list[Raw]:
    # What a job printed repeats its other logs, less exactly.
    for files in (_TEXT, _TABLE) if options.pattern else (_TABLE, _TEXT):
        reader = _Reader(root, options, files)
        runs, logs = reader.walk()
        if runs or logs:
            reader.hear(runs, logs)
            break
        if reader.scored:
            return [harness.stacked(reader.scored, str(root))]
    logs += [
        log
        for folder, parts in runs.items()
        for log in join_launches(parts, _name_of(folder, root), folder == root)
    ]
    if not logs:
        raise EmptyLogError(
            f"{root} holds no table or log with a loss in it, and no TensorBoard events. Name a table of "
            "runs, or a folder of logs, and if need be the `--loss-column` or a `--pattern`."
        )
    logs += reader.not_begun(logs)
    heard = {launch_of(origin.name) for log in logs for origin in log.raw.origins}
    skipped = [each for each in reader.skipped if launch_of(each) not in heard]
    skipped += [raw.name for raw in reader.scored]
    notes = [caution("skipped-files", files=skipped)] if skipped else []
    notes += [caution("shared-config", files=reader.shared)] if reader.shared else []
    first, *rest = _stacked(logs, str(root), *notes)
    return [replace(first, stepless=tuple(reader.stepless)), *rest]


def is_trainers_own(path: Path) -> bool:
    return EVENTS in path.name or path.name in (STATE, "metrics.csv")


def read_log(path: Path, options: ReadOptions) -> list[Raw]:
    """A trainer's own file, named directly, with what lies beside it."""
    names = [each.name for each in path.parent.glob(f"*{EVENTS}*")] if EVENTS in path.name else [path.name]
    parts = _Reader(path.parent, options).logs_in(path.parent, names)[0]
    if not parts and EVENTS in path.name:
        raise InputError(f"{path} holds no scalars. Check that it is a TensorBoard event file.")
    return _stacked(parts, str(path)) if parts else [read_file(path, options)]
