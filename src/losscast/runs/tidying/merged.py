"""A sheet's merged cells are saved as a value on the first row of each block, and blanks under it."""

from typing import Any

from losscast.cautions import Caution, caution
from losscast.runs import columns, metrics
from losscast.runs.rows import headers_for

_SWEPT = ("lr", "weight_decay", "batch_size", "batch_tokens")
# A blank in these says something else. Sizes have a rule of their own, which needs no sweep.
_OF_ONE_ROW = ("name", "id", "label", "seed", "status", "note", "tag", "params", "active_params")


def _heads_blocks(cells: Any, swept: Any) -> bool:
    """Whether each value stands over a little sweep. Otherwise a blank may mean the baseline's value."""
    block = cells.notna().cumsum()
    sizes, varied = block.groupby(block).size(), swept.groupby(block).nunique().max(axis=1) > 1
    return bool(block.iloc[0] and sizes.median() >= 2 and varied[sizes > 1].all())


def with_merged_cells(frame: Any) -> tuple[Any, list[Caution]]:
    whole = [each for each in headers_for(frame, *_SWEPT) if frame[each].notna().all()]
    if not whole or headers_for(frame, "step"):
        return frame, []
    own = headers_for(frame, *_OF_ONE_ROW)
    merged = [
        each
        for each in frame.columns[frame.isna().any() & frame.notna().any()]
        if not (each in own or each.startswith("__") or columns.is_metric(each) or metrics.kind_of(each))
        and _heads_blocks(frame[each], frame[whole])
    ]
    # One value alone may be a remark on its own row.
    merged = [each for each in merged if frame[each].count() > 1 or columns.fits(each, "optimizer")]
    if not merged:
        return frame, []
    return frame.assign(**frame[merged].ffill()), [caution("merged-cells", headers=merged)]
