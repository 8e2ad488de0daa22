"""Rebuild the shipped prior and calibration from a folder of studies.

python benchmarks/build_prior.py STUDIES
"""

import json
import sys
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from studies import Cut, cuts, positions, score

import losscast
from losscast.arrays import Array
from losscast.files import write_text
from losscast.forecasting.checked import Checked
from losscast.forecasting.model import BOTH, Model
from losscast.forecasting.prior import Prior

SHIPPED = Path(__file__).parent.parent / "src" / "losscast" / "forecasting" / "prior.json"
# Each tuned number, and the change in its logarithm that costs as much as a 0.4% miss on one study.
SHAPE = {
    "exponent": 0.1,
    "exponent_sd": 0.5,
    "exponent_per_slope": 0.7,
    "outer": 0.3,
    "misfit": 0.7,
    "misfit_growth": 0.3,
    "noise_growth": 0.5,
    "undertrained": 0.7,
}
AIM = 93.0  # percent coverage of the 90% interval: tuning flatters the studies that it sees


def _weights(chosen: list[Cut]) -> Array:
    """Every study counts once on each track, and less when it has siblings."""
    repeats = Counter((cut.track, cut.study) for cut in chosen)
    siblings = Counter(family for family, _ in {(cut.family, cut.study) for cut in chosen})
    return np.array([1 / repeats[cut.track, cut.study] / siblings[cut.family] ** 0.5 for cut in chosen])


def tune_shape(chosen: list[Cut]) -> Prior:
    """Minimise the backtest's absolute error, with a ridge towards the starting values."""
    start, weights = Prior(), _weights(chosen)
    data = [
        (positions(c.seen), c.seen["loss"].to_numpy(), positions(c.targets), c.targets["loss"].to_numpy())
        for c in chosen
    ]

    def moved(steps: Array) -> Prior:
        changes = zip(SHAPE.items(), steps, strict=True)
        return replace(
            start,
            **{name: float(getattr(start, name) * np.exp(size * step)) for (name, size), step in changes},
        )

    def residuals(steps: Array) -> Array:
        parts = [0.6 * steps]
        for (seen, loss, targets, truth), weight in zip(data, weights, strict=True):
            miss = 100 * np.log(
                Model.of(seen, loss, BOTH, moved(steps), True).predict(targets, 0.9)[0] / truth
            )
            parts.append(np.sqrt(weight / len(miss)) * miss / (miss**2 + 0.5) ** 0.25)
        return np.concatenate(parts)

    def jacobian(steps: Array) -> Array:
        here = residuals(steps)
        return np.column_stack([(residuals(steps + 0.1 * unit) - here) / 0.1 for unit in np.eye(len(steps))])

    return moved(least_squares(residuals, np.zeros(len(SHAPE)), jacobian, max_nfev=4).x)


def calibrate(prior: Prior, chosen: list[Cut], name: str) -> Prior:
    """The smallest allowance whose intervals reach the aim on every track."""
    models = [Checked.of(losscast.read_runs(cut.seen), 0.9, numbers=prior).model for cut in chosen]
    weights, tracks = _weights(chosen), np.array([cut.track for cut in chosen])
    for value in np.arange(0.001, 0.0505, 0.0005):
        trial = replace(prior, **{name: float(value)})
        held = np.zeros(len(chosen))
        for index, (cut, model) in enumerate(zip(chosen, models, strict=True)):
            posterior = replace(model.posterior, departures=replace(model.full.departures, prior=trial))
            answer = Model(BOTH, posterior).predict(positions(cut.targets), 0.9)
            held[index] = score(cut.targets["loss"].to_numpy(), answer, 0.9)["coverage"]
        if all(
            np.average(held[tracks == track], weights=weights[tracks == track]) >= AIM
            for track in set(tracks)
        ):
            break
    return trial


def build(chosen: list[Cut]) -> Prior:
    main = [cut for cut in chosen if cut.track != "overtrain"]
    prior = calibrate(tune_shape(main), main, "drift")
    prior = calibrate(prior, [cut for cut in chosen if cut.track == "overtrain"], "ratio_drift")
    return Prior(**{name: float(f"{value:.3g}") for name, value in asdict(prior).items()})


if __name__ == "__main__":
    found = list(cuts(Path(sys.argv[1]))) if len(sys.argv) == 2 else []
    if not found:
        sys.exit(__doc__)
    write_text(SHIPPED, json.dumps(asdict(build(found)), indent=2) + "\n")
    print(SHIPPED.read_text())
