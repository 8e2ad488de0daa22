"""The accuracy tables of docs/accuracy.md, and their plot.

python benchmarks/accuracy.py STUDIES [coverage.svg]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import baselines
import numpy as np
import pandas as pd
from build_prior import build
from matplotlib.figure import Figure
from studies import Cut, cuts, positions, score

import losscast
from losscast.forecasting.checked import Checked
from losscast.forecasting.prior import Prior, shipped

LEVELS = (0.5, 0.8, 0.9, 0.95)
FIGURES = ["error", "bias", "coverage", "half_width", "score"]
HELD_OUT = "losscast, family left out"
BASELINES = {
    "sweep": {"Hoffmann, bootstrap": baselines.hoffmann, "fixed prior": baselines.fixed_prior},
    "ladder": {"power law": baselines.power_law, "fixed prior": baselines.fixed_prior},
    "overtrain": {"fixed prior": baselines.fixed_prior},
}


def _rows(cut: Cut, left_out: Prior) -> list[dict[str, Any]]:
    truth, runs = cut.targets["loss"].to_numpy(), losscast.read_runs(cut.seen)
    reach = cut.targets["flops"].max() / cut.seen["flops"].max()
    about = {"track": cut.track, "study": cut.study, "reach": reach}
    rows = [
        {**about, "method": name, "level": 0.9, **score(truth, method(cut.seen, cut.targets), 0.9)}
        for name, method in BASELINES[cut.track].items()
    ]
    variants = {
        HELD_OUT: ("pooled", left_out),
        "losscast, as shipped": ("pooled", shipped()),
        "losscast, --prior none": ("none", left_out),
    }
    for name, (prior, numbers) in variants.items():
        checked = Checked.of(runs, 0.9, prior, numbers)
        for level in LEVELS:
            figures = score(truth, checked.model.predict(positions(cut.targets), level), level)
            rows.append(
                {**about, "method": name, "level": level, "verdict": checked.check.verdict, **figures}
            )
    return rows


def _family(family: str, found: list[Cut]) -> list[dict[str, Any]]:
    prior = build([cut for cut in found if cut.family != family])
    return [row for cut in found if cut.family == family for row in _rows(cut, prior)]


def _over_studies(table: Any, *keys: str) -> Any:
    """Means over cuts, then over studies."""
    return (
        table.groupby([*keys, "study"], observed=True)[FIGURES]
        .mean()
        .groupby(list(keys), observed=True)
        .mean()
    )


def plot(coverage: Any, path: str) -> None:
    figure = Figure(figsize=(5.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([40, 100], [40, 100], color="grey", linestyle=":", label="as promised")
    for (reach, row), marker in zip(coverage.iterrows(), "os^D", strict=False):
        axes.plot(100 * row.index, row, marker=marker, label=f"reach {reach}")
    axes.set(xlabel="level of the interval, %", ylabel="share of large runs inside, %")
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main(folder: Path, picture: str | None) -> None:
    found = list(cuts(folder))
    families = sorted({cut.family for cut in found})
    with ProcessPoolExecutor() as pool:
        table = pd.DataFrame(
            [row for rows in pool.map(_family, families, [found] * len(families)) for row in rows]
        )
    ours = table[(table["method"] == HELD_OUT) & (table["track"] != "overtrain")]
    ours = ours.assign(
        reach=pd.cut(ours["reach"], [0, 30, 100, np.inf], labels=["10-30", "30-100", "over 100"])
    )
    at_90 = ours[ours["level"] == 0.9]
    by_reach = _over_studies(ours, "reach", "level")["coverage"].unstack()
    verdicts = at_90.assign(missed=100.0 * (at_90["error"] > 2)).groupby("verdict")
    tables = {
        "By method": _over_studies(table[table["level"] == 0.9], "track", "method"),
        "By study": at_90.groupby(["track", "study"])[FIGURES].mean(),
        "Coverage by level": _over_studies(ours, "track", "level")["coverage"].unstack(),
        "Coverage by reach": by_reach,
        "At 90%, by reach": _over_studies(at_90, "reach"),
        "By verdict": verdicts.agg(
            cuts=("error", "size"),
            error=("error", "mean"),
            over_2=("missed", "mean"),
            coverage=("coverage", "mean"),
        ),
    }
    for title, figures in tables.items():
        print(f"\n{title}\n{figures.round(2).to_string()}")
    close = at_90[at_90["error"] <= 2]
    print(
        f"\nThe check passes {(close['verdict'] == 'pass').mean():.0%} of the {len(close)} cuts forecast "
        "within 2%."
    )
    if picture:
        plot(by_reach, picture)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) == 3 else None)
