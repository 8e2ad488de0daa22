"""The TensorBoard event files of one folder, as a row for each step."""

import re
from pathlib import Path
from typing import Any

from losscast.files import note_input
from losscast.lazy import pd, require
from losscast.runs import columns
from losscast.runs.raw import check_shape

EVENTS = "tfevents"
_OTHER_AXIS = re.compile(r"(.*) vs (samples|tokens)")  # Megatron logs each tag again, against these
_CLOCK = "timestamp"
_VALIDATION = re.compile(r".* validation( .*)?")  # and its test pass under these, at the last step again
Series = dict[str, dict[int, str]]  # as text, so that a logged NaN stays apart from a step with no value


def _read(path: Path) -> tuple[Series, dict[str, str], int | None]:
    """Scalars, settings written as text, and the step from which a restart cancels what went before."""
    loader = require("tensorboard.backend.event_processing.event_file_loader", "formats")
    tensors = require("tensorboard.util.tensor_util", "formats")
    note_input(path)
    scalars, settings, purge, summed_up = Series(), dict[str, str](), None, False
    for event in loader.LegacyEventFileLoader(str(path)).Load():
        if event.HasField("session_log") and event.session_log.status == event.session_log.START:
            purge = event.step
        for value in event.summary.value:
            summed_up |= value.tag.startswith("_hparams_/")
            if event.step in scalars.get(value.tag, ()) and _VALIDATION.fullmatch(value.tag):
                continue
            if columns.fits(value.tag, "loss") and not _OTHER_AXIS.fullmatch(value.tag):
                scalars.setdefault(_CLOCK, {}).setdefault(event.step, repr(event.wall_time))
            if value.HasField("simple_value"):
                scalars.setdefault(value.tag, {})[event.step] = repr(value.simple_value)
            elif value.HasField("tensor") and (array := tensors.make_ndarray(value.tensor)).size == 1:
                if array.dtype.kind in "fiu":
                    scalars.setdefault(value.tag, {})[event.step] = repr(array.item())
                elif isinstance(text := array.item(), bytes) and text.isdigit():
                    settings[value.tag.removesuffix("/text_summary")] = text.decode()
    # `add_hparams` repeats the last metrics in a file of its own. Lightning writes settings into the run's.
    if (
        summed_up
        and scalars.pop("hp_metric", None) is None
        and all(len(each) == 1 for each in scalars.values())
    ):
        return {}, {}, None
    return scalars, settings, purge


def _restarts(earlier: Series, new: Series) -> bool:
    """Whether a file goes back over a loss's steps, and is no copy of the same pass."""
    return any(
        len(new[tag]) > 1
        and min(new[tag]) < max(earlier[tag], default=-1)
        and (min(new[tag]), max(new[tag])) != (min(earlier[tag]), max(earlier[tag]))
        for tag in earlier.keys() & new.keys()
        if columns.fits(tag, "loss") and not _OTHER_AXIS.fullmatch(tag)
    )


def _rows(scalars: Series, name: str) -> Any:
    for match in filter(None, map(_OTHER_AXIS.fullmatch, list(scalars))):
        places, steps = scalars.pop(match[0]), scalars.get(match[1], {})
        if len(places) == len(steps):
            scalars.setdefault(f"{match[2]} vs steps", {}).update(
                zip(sorted(steps), map(str, sorted(places)), strict=True)
            )
    check_shape(max(map(len, scalars.values()), default=0), len(scalars), name)
    frame = pd.DataFrame(scalars, dtype=object).drop(columns="step", errors="ignore").sort_index()
    return frame.rename_axis("step").reset_index()


def read_events(paths: list[Path]) -> Any:
    """None if they hold no scalars. What a restart goes back over is left for the timeline to count."""
    launches, settings = [Series()], dict[str, str]()
    for path in sorted(paths):
        new, said, purge = _read(path)
        settings |= said
        if _restarts(launches[-1], new):
            launches.append({})
        scalars = launches[-1]
        for tag in scalars:
            if purge is not None and not _OTHER_AXIS.fullmatch(tag):
                scalars[tag] = {step: value for step, value in scalars[tag].items() if step < purge}
        for tag, values in new.items():
            scalars.setdefault(tag, {}).update(values)
    if not launches[0]:
        return None
    frame = pd.concat([_rows(each, str(paths[0])) for each in launches], ignore_index=True)
    check_shape(len(frame), frame.shape[1] + len(settings), str(paths[0]))
    return frame.assign(**{key: text for key, text in settings.items() if key not in frame})


def as_series(folder: Path, frame: Any) -> tuple[Path, Any]:
    """The folder that these events belong to, and their tags with what their own folder's name says.

    `add_scalars("loss", {"val": ...})` writes the tag `loss` into `loss_val/`. Keras has a folder a split.
    """
    tags = frame.columns.drop(["step", _CLOCK], errors="ignore").tolist()
    start = f"{tags[0].replace('/', '_')}_"
    if len(tags) == 1 and folder.name.startswith(start) and not folder.name[len(start) :][:1].isdigit():
        return folder.parent, frame.rename(columns={tags[0]: f"{tags[0]}/{folder.name[len(start) :]}"})
    if len(columns.words(folder.name)) == 1 and columns.split_of(folder.name):
        plain = [each for each in columns.candidates(tags, "loss") if not columns.split_of(each)]
        return folder, frame.rename(columns={each: f"{folder.name}/{each}" for each in plain})
    return folder, frame
