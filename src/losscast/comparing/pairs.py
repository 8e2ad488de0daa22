"""Paired differences between a change's runs and its parent's."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.comparing.aims import Aim
from losscast.comparing.recipes import Recipe
from losscast.comparing.slopes import LossSlope, Slope
from losscast.comparing.speeds import speed_of
from losscast.forecasting.space import Points
from losscast.options import Equal

_ALIKE = 0.2  # in log size plus log tokens: nearer runs are a pair, and the curve makes up the rest
_MOST_PAIRS = 40  # the largest, to bound the time
DIVERGED = np.log(1.25)  # a gap that opens this much wider than the change's others is a blow-up


@dataclass(frozen=True)
class Pairs:
    """By rising compute. A gap is the parent's badness less the change's, at equal cost but for `speed`."""

    points: Points
    gaps: Array
    plain: Array  # the same between the runs as they are, or NaN where the parent has no run to set beside
    level: Array  # the parent's badness
    luck: Array  # (2, pair): the variance of the parent's mean and of the change's, in units of one seed's
    known: Array  # the covariance from noisy curves, and from the slope where it stands in for a run
    matched: Array
    equal: Equal
    speed: float | None  # tokens a second on each chip, over the parent's
    saving: float  # the log of the parent's time over the change's, for what `gaps` compares
    sure_saving: bool  # whether that is more than the machines' doing
    blown: Points  # where the change is far worse than at its other sizes
    parent_blown: Points

    def __len__(self) -> int:
        return len(self.gaps)


def pair_up(
    parent: Recipe, change: Recipe, aim: Aim, slope: Slope, equal: Equal, jitter: float
) -> Pairs | None:
    """None if either lacks the metric. The cells of the slope's own recipe are the ones that get moved."""
    sign = -1 if slope.recipe is change else 1
    moved, fixed = (each.cells(aim) for each in ((parent, change)[::sign]))
    if not (len(moved.points) and len(fixed.points)):
        return None
    ours, theirs = fixed.points, moved.points
    size, data = (
        np.abs(mine[:, None] - its) for mine, its in zip(ours.columns[:2], theirs.columns[:2], strict=True)
    )
    twin, every = np.argmin(size + data, axis=1), np.arange(len(ours))
    near, same_tokens = (size + data)[every, twin] < _ALIKE, data[every, twin] < _ALIKE / 10
    plain = moved.badness[twin] - fixed.badness
    on_curve = (
        isinstance(slope, LossSlope)
        and not slope.borrowed
        and slope.aim == aim
        and slope.recipe in (parent, change)
    )
    used = near if near.any() and not on_curve else np.ones(len(ours), dtype=bool)

    speed = saving = None
    for row in reversed(np.flatnonzero(used)) if equal == "time" else ():
        sizes = [np.exp(each.columns[:2])[:, 0].tolist() for each in (theirs[[twin[row]]], ours[[row]])]
        if speed := speed_of(moved.runs[twin[row]], fixed.runs[row], (sizes[0], sizes[1]), jitter):
            saving = speed.log_ratio + (ours.log_params[row] - theirs.log_params[twin[row]])  # in FLOPs
            if not (
                near[row] or on_curve
            ):  # a borrowed slope is then used once, for all the difference in time
                saving = speed.log_ratio + theirs.log_tokens[twin[row]] - ours.log_tokens[row]
                used = every == row
            break

    moves, unmatched = np.zeros(len(ours)), np.zeros((len(ours), len(ours)))
    if (size + data)[every, twin][used].max() > 1e-9 and not (speed and not on_curve and not near.any()):
        places = slope.at_equal_compute(ours)
        if equal == "tokens":
            places = Points(theirs.log_params[twin], ours.log_tokens, theirs.sparsity[twin])
        there, here = slope.badness(Points.join(places, theirs[twin])).reshape(2, -1)
        moves = there - (np.where(near, here, moved.badness[twin]) if on_curve else here)
        # What a size is worth at one token count hangs on how well fed the model is.
        doubt = max(slope.doubt, 0.25) * (
            2 if size[every, twin].max() > data[every, twin].max() + _ALIKE else 1
        )
        unmatched = np.outer(doubt * moves * ~near, doubt * moves * ~near)
        if isinstance(slope, LossSlope) and on_curve and not near.all():
            unmatched[np.ix_(~near, ~near)] = slope.study.covariance(places[~near].where(slope.meter))
    gaps, counted = sign * (plain + moves), near | (not on_curve)
    known = unmatched + np.diag(fixed.end_variance + counted * moved.end_variance[twin])

    # A blow-up shows against the change's own usual gap, which a different evaluation would shift too.
    usual = gaps[used][np.abs(gaps[used]).argmin()]
    wild = used & (np.abs(gaps - usual) > DIVERGED + 3 * np.sqrt(np.diag(known))) & (not aim.is_score)
    kept = np.flatnonzero(used & ~wild)[-_MOST_PAIRS:]
    return Pairs(
        points=ours[kept],
        gaps=gaps[kept],
        plain=np.where(near | same_tokens | (not on_curve), sign * plain, np.nan)[kept],
        level=(moved.badness[twin] if sign > 0 else fixed.badness)[kept],
        luck=np.array([counted / moved.seeds[twin], 1 / fixed.seeds])[::sign, kept],
        known=known[np.ix_(kept, kept)],
        matched=near[kept],
        equal="compute" if equal == "time" and speed is None else equal,
        speed=float(np.exp(sign * speed.log_ratio)) if speed else None,
        saving=sign * (saving or 0.0),
        sure_saving=bool(speed and abs(saving or 0) > speed.noise),
        blown=ours[wild & (gaps < 0)],
        parent_blown=ours[wild & (gaps > 0)],
    )
