"""The one run, if any, that the others do not predict and that moves the answer."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.forecasting.mixture import tails
from losscast.forecasting.model import Evidence
from losscast.forecasting.posterior import Posterior
from losscast.forecasting.space import Points

PROBE_REACH = 30.0
_MOVES = 0.01  # in log loss
_UNEXPECTED = 0.98  # the interval of the other runs that it must lie outside


@dataclass(frozen=True)
class Suspect:
    row: int
    miss: float  # how far above the other runs' curve it lies
    shift: float  # how far it moves a forecast at 30 times the largest run
    without: Posterior


def _probe(points: Points) -> Points:
    work, ratio = points.log_compute.max() + np.log(PROBE_REACH), np.median(points.ratio)
    size = np.where(np.ptp(points.log_params), (work - ratio) / 2, points.log_params[0])
    size = np.where(np.ptp(points.log_tokens) > 0.02, size, work - points.log_tokens[0])
    return Points(*np.atleast_1d(size, work - size, points.sparsity[points.log_compute.argmax()]))


def find_suspect(evidence: Evidence, whole: Posterior, far_out: Array) -> Suspect | None:
    """Refit without each likely culprit: the worst that the check missed, and the one with most pull."""
    seen, whole = evidence.observations, whole.likely()
    if len(seen) < 5:
        return None
    probe, own = _probe(seen.points), whole.seen
    leverage = whole.weights @ whole.smoother(probe)[:, 0]
    pull = np.abs(leverage * whole.errors.left_out(whole.fits, int(whole.weights.argmax()))[0])
    rows = list(far_out[:1])
    if pull.max() > _MOVES / 2:
        culprit = own[[pull.argmax()]]
        apart = seen.points.squared_distance(culprit.points)[:, 0] + (seen.log_loss - culprit.log_loss) ** 2
        rows.append(apart.argmin())
    found = []
    for row in dict.fromkeys(map(int, rows)):
        without = evidence.infer(np.arange(len(seen)) != row)
        middle, low, high = without.likely().quantiles(
            Points.join(seen.points[[row]], probe), tails(_UNEXPECTED)
        )
        shift = whole.quantiles(probe, [0.5]).item() - middle[1]
        if abs(shift) > _MOVES and not low[0] <= seen.log_loss[row] <= high[0]:
            miss = float(np.expm1(seen.log_loss[row] - middle[0]))
            found.append(Suspect(row, miss, float(np.expm1(shift)), without))
    return max(found, key=lambda suspect: abs(suspect.shift), default=None)
