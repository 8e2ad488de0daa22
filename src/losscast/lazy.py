"""The one way to put off an import. pandas, SciPy and Matplotlib take longer to load than most answers do."""

import importlib
from typing import Any

from losscast.errors import MissingExtraError


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


def lazy(name: str) -> Any:
    """A module that is imported when one of its names is first used."""
    return _Module(name)


def require(module: str, extra: str, about: str = "") -> Any:
    """An optional dependency, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{about}This needs {module.split('.')[0]}. In the losscast folder, run: pip install '.[{extra}]'"
        ) from error


pd = lazy("pandas")
special = lazy("scipy.special")
optimize = lazy("scipy.optimize")
ndimage = lazy("scipy.ndimage")
