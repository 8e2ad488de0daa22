"""A log in which a script trained one model after another."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from losscast.cautions import caution
from losscast.lazy import pd
from losscast.runs.options import ReadOptions
from losscast.runs.raw import RELAUNCHED, WAITED, Raw
from losscast.runs.sources.console import read_console
from losscast.runs.sources.console.ending import ending_of
from losscast.runs.states import COMPLETE

_MOST_JOBS = 200
_HEAD = 1 << 14  # bytes
_SAME_SIZE = 0.02


def read_jobs(content: bytes, name: str, options: ReadOptions) -> Raw | None:
    """Each is named by its first line. A job that begins anew after a fault is still one run."""
    raw = read_console(content, name, options)
    if raw is None or options.pattern or "step" not in raw.frame:
        return raw
    step = raw.frame["step"].to_numpy()
    ends = np.flatnonzero(step[1:] < step[:-1] / 4)
    if not 0 < len(ends) < _MOST_JOBS:
        return raw
    lines = content.splitlines(keepends=True)
    cuts = [0, *raw.frame.index[ends], len(lines)]
    texts = [b"".join(lines[start:end]) for start, end in pairwise(cuts)]
    parts = [each for text in texts if (each := read_console(text, name, options))]
    if len(parts) < len(texts):
        return raw
    apart = [_is_over(*each) for each in zip(parts, parts[1:], texts[1:], strict=False)]
    if not any(apart):
        return raw
    if options.live:
        first = max(at for at, each in enumerate(apart, 1) if each)
        last = read_console(b"".join(texts[first:]), name, options) or raw
        origin = replace(raw.origins[0], ending=last.origins[0].ending)
        note = caution("restarted/earlier-jobs", line=cuts[first] + 1)
        return replace(last, origins=(origin,), cautions=(*last.cautions, note))
    frames, label = [], ""
    for part, start, begins in zip(parts, cuts, [True, *apart], strict=False):
        label = f"{Path(name).stem}:{start + 1}" if begins else label
        frame = part.frame.drop(columns=[RELAUNCHED, WAITED], errors="ignore")
        frames.append(frame.set_axis(frame.index + start).assign(name=label))
    return replace(raw, frame=pd.concat(frames))


def _is_over(job: Raw, later: Raw, between: bytes) -> bool:
    """Whether it reached its end, or a model of another size follows."""
    last, first = job.frame.iloc[-1], later.frame.iloc[0]
    if abs(last.get("n_params", np.nan) / first.get("n_params", np.nan) - 1) > _SAME_SIZE:
        return True
    if not np.isfinite(job.frame.filter(like="loss").ffill().iloc[-1]).all():
        return False
    if "max_steps" in last:
        return bool(last["step"] >= COMPLETE * last["max_steps"])
    banner = b"".join(between[:_HEAD].splitlines(keepends=True)[: later.frame.index[0] - 1])
    return ending_of(banner).completed
