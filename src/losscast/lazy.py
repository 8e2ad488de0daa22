"""pandas and SciPy, imported on first use: they take longer to load than a plan from a law takes in all."""

import importlib
from typing import Any


class _Lazy:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


pd: Any = _Lazy("pandas")
special: Any = _Lazy("scipy.special")
