"""One run's history as scripts dump it: settings beside a list for each split, or for each series."""

import re
from collections import defaultdict
from typing import Any

from losscast.lazy import pd
from losscast.runs import columns, numbers
from losscast.runs.raw import TITLE, flat, from_records

_OF_SPLIT = re.compile(r"(?i)^(train|val|eval)[a-z]*[_./]|(?<=step)s$|(?<=iter)s$")
SET_FILE = re.compile(  # such as `eval_c4`
    r"(?i)(eval|val|valid|validation)[_-](?!metric|log|history|summary|result|progress|loss|stats|rank|step|iter)[a-z]\w*"
)
_SETTING = re.compile(r"(?:^#?|\. #?|,) *(\w+) ?[:=] ?(\w(?:[\w.+-]*\w)?)")
_STATED = ("params", "steps", "planned_tokens", "batch_tokens")


def history_in(value: Any, name: str) -> Any:
    """A row for each step, or None if this is no such object."""
    if not isinstance(value, dict):
        return None
    lists = {key: item for key, item in value.items() if isinstance(item, list) and item}
    parts = [
        of_split(from_records(rows, name), key)
        for key, rows in lists.items()
        if all(isinstance(row, dict) for row in rows)
    ] or _series(lists)
    parts = [each for each in parts if columns.candidates(each.columns, "loss")]
    steps = [columns.candidates(each.columns, "step")[:1] for each in parts]
    losses = [header for each in parts for header in columns.candidates(each.columns, "loss")]
    if not (parts and all(steps)) or len(set(losses)) < len(losses):  # then they are several runs
        return None
    frame = pd.concat(
        [each.rename(columns={own: steps[0][0]}) for each, (own,) in zip(parts, steps, strict=True)]
    )
    if parts[1:]:
        frame = frame.iloc[numbers.parse(frame[steps[0][0]], ".").argsort(kind="stable")]
    others = flat({key: item for key, item in value.items() if not isinstance(item, list)})
    return _with(frame.set_axis(range(1, len(frame) + 1)), others)


def _series(lists: dict[str, list[Any]]) -> list[Any]:
    """Lists of one length go together."""
    alike = defaultdict[int, dict[str, list[Any]]](dict)
    for key, item in lists.items():
        header = "step" if columns.fits(_OF_SPLIT.sub("", key), "step") else key
        alike[len(item)][header] = list(flat(dict(enumerate(item))).values())
    return [pd.DataFrame(each, dtype=object) for each in alike.values()] if len(alike) > 1 else []


def of_split(frame: Any, label: str) -> Any:
    """With the split that a list's or a file's name gives its plain losses."""
    if not (split := columns.split_of(label)):
        return frame
    plain = [each for each in columns.candidates(frame.columns, "loss") if not columns.split_of(each)]
    prefix = "train" if split == "training" else label if SET_FILE.fullmatch(label) else "val"
    return frame.rename(columns={each: f"{prefix}_{each}" for each in plain})


def with_comments(frame: Any) -> Any:
    """A log's settings may stand above its header, as `# max_steps: 3000`."""
    if not columns.candidates(map(str, frame.columns), "step"):
        return frame
    said = dict(_SETTING.findall(frame.attrs.get(TITLE, "")))
    return _with(
        frame, {key: text for key, text in said.items() if any(columns.fits(key, r) for r in _STATED)}
    )


def _with(frame: Any, settings: dict[str, Any]) -> Any:
    """The log's own columns come first."""
    taken = [
        role for role in (*_STATED, "step", "tokens", "name") if columns.candidates(map(str, frame), role)
    ]
    new = {
        key: item
        for key, item in settings.items()
        if key not in frame
        and not columns.is_metric(key)
        and not any(columns.fits(key, each) for each in taken)
    }
    return frame.assign(**new)
