"""Two recipes' forecasts, drawn together so that the errors which they share cancel.

Each curve is the recipe's own forecast. Its error is what the truth does at a point, less what the fit
makes of the truth at the runs. Drawing both recipes' truths with a common part leaves each forecast as it is.
"""

import numpy as np

from losscast.arrays import Array, gaussian
from losscast.forecasting.posterior import Posterior
from losscast.forecasting.space import Points
from losscast.forecasting.terms import rbf_kernel
from losscast.lazy import special
from losscast.priors import Prior

DRAWS = 2000
_SAME_RUN = 0.03
_FEWEST_PAIRS = 4
_SURELY = 0.9


def matched(first: Points, second: Points) -> tuple[Array, Array]:
    """The rows of each that have equal size and tokens."""
    distance = first.squared_distance(second)
    rows = np.flatnonzero(distance.min(axis=1) < _SAME_RUN**2)
    return rows, distance.argmin(axis=1)[rows]


def _paired_share(pair: tuple[Posterior, Posterior]) -> float | None:
    """How much of their scatter matched runs surely share, as with one seed and one order of data."""
    rows = matched(*(each.seen.points for each in pair))
    if len(rows[0]) < _FEWEST_PAIRS:
        return None
    first, second = (
        (each.seen.log_loss - each.weights @ each.mean_law(each.seen.points)[0])[own]
        for each, own in zip(pair, rows, strict=True)
    )
    spare = len(first) - 3
    # A few pairs agree by chance, so their own scatter is credited with one degree of freedom more.
    apart = (spare * np.var(first - second) / (first.var() + second.var() + 1e-20) + 0.5) / (spare + 0.5)
    return float(np.clip(1 - apart * special.fdtri(spare, spare, _SURELY), 0, 1))


def inflate_variance(posterior: Posterior) -> float:
    """Large runs are expected to be quieter. This is how much more the top third scatters."""
    surprise = np.divide(*posterior.errors.left_out(posterior.fits, int(posterior.weights.argmax()))) ** 2
    work = posterior.seen.points.log_compute
    return float(np.sqrt(max(surprise[work >= np.quantile(work, 2 / 3)].mean(), 1)))


def _fields(kernel: Array, shared: float, random: np.random.Generator) -> list[Array]:
    common, *own = np.split(gaussian(kernel, 3 * DRAWS, random), 3)
    return [shared**0.5 * common + (1 - shared) ** 0.5 * each for each in own]


def draw_together(pair: tuple[Posterior, Posterior], paths: list[Points], prior: Prior) -> list[Array]:
    """For each recipe, draws (draw, point) of its log loss along its path."""
    random, terms = np.random.default_rng(0), pair[0].terms
    runs = Points.join(*(each.seen.points for each in pair))
    every = Points.join(runs, *paths)
    ends = np.cumsum([0, *(len(each.seen) for each in pair), *map(len, paths)])
    shapes = _fields(np.eye(max(len(each.law.coordinates) for each in pair)), prior.recipes_share, random)
    paired = _paired_share(pair)
    alike = prior.recipes_share if paired is None else paired  # matched runs show what the two really share
    misfits = _fields(rbf_kernel(every.squared_distance(every), terms.misfit.length), alike, random)
    quirks = _fields(terms.model_effect.correlation(runs, runs), alike, random)
    noises = [
        _fields(rbf_kernel(runs.squared_distance(runs), _SAME_RUN), paired or 0.0, random),
        _fields(np.eye(len(runs)), 0.0, random),
    ]
    drifts = _fields(pair[0].drift.correlation(paths[0], paths[0]), prior.recipes_share, random)
    times, chances = pair[0].drift.tails
    tail = random.choice(times, (DRAWS, 1), p=chances)
    order = random.permutation(DRAWS)  # both walk their hypotheses in one order, so like meets like

    draws = []
    for side, (posterior, path) in enumerate(zip(pair, paths, strict=True)):
        used, slot = posterior.sampled(DRAWS)
        own, seen, fits = used.terms, used.seen, used.fits
        at_runs, at_path = slice(*ends[side : side + 2]), slice(*ends[side + 2 : side + 4])
        rough = own.misfit.growth(seen.points) * misfits[side][:, at_runs]
        rough += own.model_effect.scale(seen.points) * quirks[side][:, at_runs]
        # Seeds of one configuration are matched with each other too, and must stay independent.
        twins = (seen.points.squared_distance(seen.points) < _SAME_RUN**2).sum(axis=1) > 1
        luck = np.where(twins, noises[1][side][:, at_runs], noises[0][side][:, at_runs])
        luck = luck * np.sqrt(np.diag(own.noise.among(seen))) * inflate_variance(posterior)
        ahead = own.misfit.growth(path) * misfits[side][:, at_path]
        curves, smoother = used.joint(path)[0][slot[order]], used.smoother(path)
        unexplained = used.mean_law(path)[1] - used.mean_law(seen.points)[1] @ smoother.transpose(0, 2, 1)
        for index in range(len(smoother)):
            rows = slot[order] == index
            shape = np.linalg.solve(fits.prior_root[index], shapes[side][rows, : fits.mode.shape[1]].T).T
            truth = fits.misfit[index] * rough[rows] + fits.noise[index] * luck[rows]
            error = shape @ unexplained[index] + fits.misfit[index] * ahead[rows] - truth @ smoother[index].T
            curves[rows] += error
        draws.append(curves + tail * used.drift.scale(path) * drifts[side])
    return draws
