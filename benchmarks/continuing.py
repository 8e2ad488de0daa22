"""`watch` and `forecast` on simulated runs from a checkpoint, since few real ones are published.

python benchmarks/continuing.py [RUNS]

A curve has the two parts that Wang et al. 2025 find: a shift towards or away from its data, which is quick
at first, and a cost of the learning rate, which comes as it warms up and goes as it falls.
"""

import sys

import numpy as np
import pandas as pd

import losscast
from losscast.watching.result import ALARMS
from losscast.watching.schedule import SHARES, Schedule

TOKENS, LOOKS = 5e10, np.arange(0.1, 1, 0.1)


def shift(random: np.random.Generator, shares: np.ndarray, most: float) -> np.ndarray:
    quick, power = np.exp(random.uniform(np.log(1e-3), np.log(0.1))), random.uniform(0.1, 0.6)
    return random.uniform(0.02, most) * (1 - (1 + shares / quick) ** -power)


def curve(random: np.random.Generator, kind: str) -> pd.DataFrame:
    """`kind` is the data that its loss is on: new, same or old."""
    name = random.choice(["cosine", "cosine", "linear", "wsd", "constant"])
    rates = Schedule.named(name, warmup=random.choice([0.005, 0.01, 0.03, 0.05])).rates
    lag, heat = random.uniform(0.005, 0.06), np.zeros(len(SHARES))
    for at in range(1, len(SHARES)):
        heat[at] = heat[at - 1] + (rates[at] ** 0.7 - heat[at - 1]) * -np.expm1(-SHARES[1] / lag)
    progress = np.cumsum(rates**0.7) * SHARES[1]
    moved = {"new": -1, "same": -0.15, "old": 1}[kind] * shift(random, progress, 0.35)
    loss = random.uniform(1.4, 2.8) * np.exp(moved + random.uniform(0.005, 0.08) * heat)
    every, noise = random.choice([5, 10, 20]), random.choice([0.0005, 0.001, 0.002])
    found = pd.DataFrame({"tokens": SHARES * TOKENS, "val_loss": loss, "lr": 1e-4 * rates})[every::every]
    return found.assign(val_loss=found.val_loss * np.exp(random.normal(0, noise, len(found))))


def looked_at(run: pd.DataFrame, share: float) -> losscast.Watch:
    return losscast.watch(run[run.tokens <= share * TOKENS * 1.001], tokens=TOKENS, continued=True)


def watching(count: int) -> pd.DataFrame:
    rows = []
    for seed, kind in ((seed, kind) for seed in range(count) for kind in ("new", "same", "old")):
        run = curve(np.random.default_rng(seed), kind)
        looks, end = [looked_at(run, share) for share in LOOKS], run.val_loss.iloc[-1]
        known = np.array([(each.loss, each.low, each.high) for each in looks[1::3] if each.loss > 0]) / end
        stepped = run.assign(val_loss=run.val_loss * np.where(run.tokens > 0.4 * TOKENS, 1.08, 1))
        rows.append(
            {
                "data": kind,
                "error": np.abs(known[:, 0] - 1).mean(),
                "bias": (known[:, 0] - 1).mean(),
                "coverage": ((known[:, 1] <= 1) & (known[:, 2] >= 1)).mean(),
                "false alarm": any(each.status in ALARMS for each in looks),
                "8% step caught": looked_at(stepped, 0.55).status in ALARMS,
            }
        )
    return 100 * pd.DataFrame(rows).groupby("data").mean()


def forecasting(count: int) -> pd.DataFrame:
    """From runs of 0.5B to 8B tokens, at 100B."""
    rows, tokens = [], np.array([0.5, 1, 2, 4, 8, 100]) * 1e9
    for seed, sign in ((seed, sign) for seed in range(count) for sign in (-1, 1)):
        random = np.random.default_rng(seed)
        loss = (
            2 * (1 + sign * shift(random, tokens / 1e10, 0.35)) * np.exp(random.normal(0, 0.001, len(tokens)))
        )
        runs = pd.DataFrame({"params": 8e9, "tokens": tokens, "loss": loss})[:-1]
        found = losscast.forecast(runs, tokens=tokens[-1], continued=True)
        miss, held = found.loss[0] / loss[-1] - 1, found.low[0] <= loss[-1] <= found.high[0]
        rows.append(
            {"data": "old" if sign > 0 else "new", "error": abs(miss), "bias": miss, "coverage": held}
        )
    return 100 * pd.DataFrame(rows).groupby("data").mean()


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 100
    print("watch", watching(runs).round(1), "forecast", forecasting(runs).round(1), sep="\n")
