"""What every result can do: become plain data, print itself, draw itself."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from losscast.cautions import Caution
from losscast.files import PathLike
from losscast.lazy import lazy, pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SCHEMA = 2
_report = lazy("losscast.report")  # a layer above, which a result needs only to show itself
UNLISTED = MappingProxyType({"listed": False})  # field metadata: kept for plots, left out of to_dict()


def plain(value: Any) -> Any:
    """A value as JSON-ready data; what cannot be known becomes None."""
    if isinstance(value, Result):
        return value.to_dict()
    if is_dataclass(value):
        return _listed(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _listed(value: Any) -> dict[str, Any]:
    """`SHOWN` names the properties that a page shows, which JSON must have too."""
    names = [each.name for each in fields(value) if each.metadata.get("listed", True)]
    return {name: plain(getattr(value, name)) for name in (*names, *getattr(value, "SHOWN", ()))}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    """What every verb returns. `cautions` holds its doubts."""

    cautions: tuple[Caution, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """The same object that `--json` prints."""
        return {"schema": SCHEMA, **_listed(self)}

    def figures(self) -> dict[str, "Figure"]:
        """The report's plots, by name."""
        return dict(_report.figures(self))

    def save_report(self, path: PathLike) -> None:
        """Write one offline HTML file."""
        _report.save_report(self, path)

    def __repr__(self) -> str:
        return str(_report.as_text(self))

    def _repr_html_(self) -> str:
        return str(_report.as_fragment(self))


def frame_of(rows: Iterable[Any]) -> "DataFrame":
    """Nested values become columns named with dots."""
    return pd.json_normalize(plain(list(rows)))
