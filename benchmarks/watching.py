"""`watch` on real cooldowns and on runs that went wrong. `scores.py` has the backtests.

python benchmarks/watching.py DATA
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from search import without
from studies import score

import losscast

CALM = ("on-track", "ahead")
FAULTS = [
    ("schaipp-cosine-constant", "124M-cosine0-lr0.005-50000", ("diverged",)),
    ("k2-65b", "K2-65B-abandoned", ("diverged",)),
    ("misfitting", "1183M-lr0.004-20000", ("behind",)),
    *(("datablations-c4", f"{size}-44ep", ("diverged", "behind")) for size in ("2.8B", "4.2B", "8.7B")),
    *(("datablations-c4", f"8.7B-{epochs}ep", CALM) for epochs in (1, 4, 7)),
]


def _curves(data: Path, study: str) -> Any:
    return pd.read_csv(data / "curves" / f"{study}.csv").astype({"params": float, "tokens": float})


def _look(curve: Any, family: str, share: float) -> losscast.Watch:
    """At a share of what was logged, with the rates known to that end."""
    end = curve["tokens"].max()
    live = curve.loc[curve["tokens"] <= share * end, ["tokens", "loss", "lr"]]
    return losscast.watch(
        live, None, curve["params"].iloc[0], end, curve[["tokens", "lr"]], prior=without(family)
    )


def at_share(data: Path, study: str, name: str, share: float) -> losscast.Watch:
    """One run at a share of what it logged, from its own rates, beside the study's much smaller runs."""
    table = _curves(data, study)
    curve, work = table[table["name"] == name], table["params"] * table["planned_tokens"]
    smaller = table[work <= work[curve.index[0]] / 10]
    return losscast.watch(
        curve[curve["tokens"] <= share * curve["tokens"].max()], smaller if len(smaller) else None
    )


def olmo_13b(data: Path) -> tuple[losscast.Watch, float]:
    curve = _curves(data, "olmo2-large").query("name == '13B'")
    found = losscast.watch(curve.query("tokens <= 1e12"), _curves(data, "olmo-ladder"), prior=without("olmo"))
    return found, curve["loss"].iloc[-1]


def cooldowns(data: Path) -> Any:
    """The end of each cooldown, from its own run up to the last evaluation at the full rate."""
    rows = []
    for study in ("mpl", *(path.stem for path in sorted(data.glob("curves/hagele-*.csv")))):
        for name, curve in _curves(data, study).groupby("name"):
            full = curve["tokens"][curve["lr"] >= 0.999 * curve["lr"].max()]
            if "wsd" in name and len(full) >= 4:
                found = _look(curve, study.partition("-")[0], full.max() / curve["tokens"].max() + 1e-9)
                truth = curve["loss"].to_numpy()[-1:]
                fall = 100 * (found.loss_now / truth[0] - 1)
                rows.append(
                    {"study": study, "fall": fall, **score(truth, [found.loss, found.low, found.high], 0.9)}
                )
    return pd.DataFrame(rows)


def main(data: Path) -> None:
    cooled = cooldowns(data).groupby("study")
    print(cooled.mean().assign(runs=cooled.size()).round(2).to_string(), end="\n\n")
    for study, name, _ in FAULTS:
        looks = [at_share(data, study, name, share) for share in np.arange(1, 26) / 25]
        last, calm = looks[-1], max((at + 1 for at, each in enumerate(looks) if not each.alarming), default=0)
        since = (
            f"alarm from {looks[calm].tokens_seen / last.tokens:.0%} of the plan on"
            if last.alarming
            else "no alarm"
        )
        print(f"{name}: {last.status}, {since}, {len(last.events)} events. {last.reason}")
    large, truth = olmo_13b(data)
    print(f"OLMo 13B at 20%: {large.loss:.3f} ({large.low:.3f} to {large.high:.3f}), true {truth:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
