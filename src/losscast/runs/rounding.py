"""Rates that were printed to a fixed number of decimals, as Composer's are to four."""

import numpy as np

from losscast.arrays import Array

_COARSE = 20  # units of the last decimal at the peak; under it, a schedule is a staircase
_FIRST_ZEROS = 3


def rounding_of(rates: Array) -> float:
    """The unit by which they climb and fall in stairs, or 0 if nothing shows that they are rounded."""
    rates = rates[np.isfinite(rates)]
    rows = np.flatnonzero(changes := np.diff(rates))
    if not len(rows):
        return 0.0
    sizes = np.abs(changes[rows])
    unit = float(10 ** np.round(np.log10(np.median(sizes))))
    in_units = np.allclose(levels := rates[rows + 1] / unit, np.round(levels), rtol=0, atol=1e-6)
    single = np.isclose(sizes, unit, rtol=1e-6, atol=0)
    if not in_units or single.mean() <= 0.5:
        return 0.0
    stairs = (single[1:] & single[:-1] & (np.diff(rows) > 2)).any()
    return unit if stairs or not rates[:_FIRST_ZEROS].any() else 0.0


def is_too_coarse(rates: Array) -> bool:
    """To show a peak or a schedule."""
    unit = rounding_of(rates)
    return bool(unit and np.nanmax(rates) < _COARSE * unit)
