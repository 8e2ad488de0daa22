"""The accuracy tables of docs/accuracy.md and docs/benchmarks.md, and their plot.

python benchmarks/accuracy.py DATA [coverage.svg]    # the priors come from build_prior.py
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import baselines
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from search import without
from studies import FAR, NEAR, Cut, by_family, cuts, expert_cuts, other_sets, positions, score, tables

import losscast
from losscast.forecasting.study import Study
from losscast.priors import priors_of

LEVELS = (0.5, 0.8, 0.9, 0.95)
HELD_OUT = "losscast, family left out"
BASELINES = {
    "sweep": {"Hoffmann, bootstrap": baselines.hoffmann},
    "ladder": {"power law": baselines.power_law},
}


def _rows(cut: Cut, rivals: bool) -> list[dict[str, Any]]:
    truth, runs = cut.targets["loss"].to_numpy(), losscast.read_runs(cut.seen)
    about = {"track": cut.track, "study": cut.study, "reach": cut.reach}
    rows = [
        {**about, "method": name, "level": 0.9, **score(truth, method(cut.seen, cut.targets), 0.9)}
        for name, method in BASELINES.get(cut.track, {}).items()
        if rivals
    ]
    variants = {HELD_OUT: without(cut.family)}
    if rivals:
        variants |= {
            "losscast, as shipped": priors_of(),
            "losscast, --prior none": replace(variants[HELD_OUT], pooled=False),
        }
    for name, priors in variants.items():
        study = Study.of(runs, priors)
        for level in LEVELS:
            figures = score(truth, study.predict(positions(cut.targets), level), level)
            rows.append(
                {**about, "method": name, "level": level, "verdict": study.check(0.9).verdict, **figures}
            )
    return rows


def experts(data: Path) -> Any:
    return pd.DataFrame([row for cut in expert_cuts(data) for row in _rows(cut, True)]).query("level == 0.9")


def validation_sets(data: Path) -> Any:
    """OLMo's larger runs on each of its validation sets, from those of up to 1.3B parameters."""
    rows = []
    for study, table in other_sets(data).items():
        for size, targets in table[table["params"] > 2e9].groupby("params"):
            cut = Cut(f"{size / 1e9:.0f}B", study, table[table["params"] < 2e9], targets)
            rows += _rows(cut, True)
    return pd.DataFrame(rows).query("level == 0.9")


def plot(coverage: Any, path: str) -> None:
    figure = Figure(figsize=(5.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot([40, 100], [40, 100], color="grey", linestyle=":", label="as promised")
    for (reach, row), marker in zip(coverage.iterrows(), "os^D", strict=False):
        axes.plot(100 * row.index, row, marker=marker, label=f"reach {reach}")
    axes.set(xlabel="level of the interval, %", ylabel="share of large runs inside, %")
    axes.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main(data: Path, picture: str | None) -> None:
    studies = tables(data)
    near = [cut for cut in cuts(studies, NEAR) if cut.reach < min(FAR)]
    with ProcessPoolExecutor() as pool:
        far, near = (
            pd.DataFrame([row for rows in pool.map(partial(_rows, rivals=rivals), found) for row in rows])
            for found, rivals in ((list(cuts(studies)), True), (near, False))
        )
    ours = pd.concat([far[far["method"] == HELD_OUT], near])
    ours["reach"] = pd.cut(
        ours["reach"], [0, 9.99, 30, 100, np.inf], labels=["2-10", "10-30", "30-100", "over 100"]
    )
    far, by_reach = far[far["level"] == 0.9], by_family(ours, "reach", "level")["coverage"].unstack()
    own = far[far["method"].str.startswith("losscast")]
    found = {
        "All tracks": by_family(own, "method"),
        "By track": by_family(far, "track", "method"),
        "By family": by_family(far[far["method"] == HELD_OUT], "family"),
        "By reach": by_family(ours[ours["level"] == 0.9], "reach"),
        "Coverage by reach and level": by_reach,
        "Experts": by_family(experts(data), "track", "method"),
        "OLMo's validation sets": by_family(validation_sets(data), "track", "method"),
        "By verdict": own.groupby(["method", "verdict"]).agg(
            cuts=("error", "size"), error=("error", "mean"), coverage=("coverage", "mean")
        ),
    }
    for title, figures in found.items():
        print(f"\n{title}\n{figures.round(2).to_string()}")
    if picture:
        plot(by_reach, picture)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) == 3 else None)
