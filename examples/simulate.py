"""Write the manual's files. They are simulated, from a law with noise: no model was trained."""

from pathlib import Path

import numpy as np
import pandas as pd

HERE, random = Path(__file__).parent, np.random.default_rng(0)


def loss(params, tokens, noise=0.0008):
    law = 1.85 + 0.42 * (params / 1e9) ** -0.33 + 0.42 * (tokens / 2e10) ** -0.31
    return law * np.exp(noise * random.standard_normal(np.shape(law)))


params = np.repeat([150e6, 300e6, 600e6, 1.2e9], 3)
runs = pd.DataFrame({"params": params, "tokens": params * np.tile([10, 30, 100], 4)}, dtype=int)
runs["val_loss"] = loss(params, runs["tokens"], 0.002).round(4)
skill = 1 / (1 + np.exp(2.6 * (runs["val_loss"] - 2.55)))
runs["hellaswag_acc"] = (0.25 + 0.68 * skill + 0.004 * random.standard_normal(len(runs))).round(3)
runs.to_csv(HERE / "runs.csv", index=False)

changes = [("baseline", 0)] * 3 + [("muon", -0.018), ("qk-norm", -0.002), ("z-loss", 0), ("fp8", 0.009)]
rows = [
    (name, "300M", "9B", seed % 3 * (name == "baseline"), round(float(loss(3e8, 9e9)) * (1 + change), 4))
    for seed, (name, change) in enumerate(changes)
]
rows.append(("value-res", "300M", "9B", 0, round(0.988 * rows[0][-1], 4)))
ablations = pd.DataFrame(rows, columns=["recipe", "params", "tokens", "seed", "val_loss"])
ablations.to_csv(HERE / "ablations.csv", index=False)

# A 7B model, 40% of the way through 100,000 steps of 4M tokens, on a cosine schedule.
steps = np.arange(1, 101) * 1000
rates = 0.55 + 0.45 * np.cos(np.pi * steps / 1e5)
curve = loss(7e9, 4e11 * np.cumsum(rates) / rates.sum(), 0.0004) + 0.12 * (rates - 0.1)
lines = [
    f"step {step}/100000 | val_loss {value:.4f} | lr {3e-4 * rate:.3e} | tokens {step * 4_000_000}\n"
    for step, value, rate in zip(steps, curve, rates, strict=True)
]
(HERE / "job.log").write_text("".join(lines[:40]))


# Bases that go on to learn Finnish, and forget some English.
def adapted(size, tokens, replay=0.1, gain=0.0):
    learnt = 1.2 + 0.5 * (size / 1e9) ** -0.3 + 0.9 * (1 + (1 - replay) * tokens / 5e7) ** -0.25
    forgotten = 0.02 * np.log1p(tokens / 2e8) / (1 + 30 * replay)
    losses = np.array([learnt * (1 - gain), (1.7 + 0.7 * (size / 1e9) ** -0.3) * (1 + forgotten)])
    noise = 0.0004 * random.standard_normal(2) * (tokens > 0)
    return dict(zip(("loss_finnish", "loss_english"), (losses * np.exp(noise)).round(4), strict=True))


def write(name, rows):
    pd.DataFrame(rows).to_csv(HERE / "continuing" / name, index=False)


bases = {"wren-1B": 1e9, "wren-3B": 3e9, "wren-8B": 8e9}
write(
    "bases.csv",
    [
        {"init_from": name, "tokens": f"{tokens}B", **adapted(size, tokens * 1e9)}
        for name, size in bases.items()
        for tokens in (0, 0.5, 1, 2, 4)
    ],
)
start = {"init_from": "wren-8B", "tokens": "2B"}
data = {"web": 0.0, "filtered": 0.012, "translated": -0.015}
write("data.csv", [{"data": name, **start, **adapted(8e9, 2e9, gain=gain)} for name, gain in data.items()])
shares = [{"replay": share, **start, **adapted(8e9, 2e9, share)} for share in (0, 0.05, 0.1, 0.25, 0.5)]
write("replay.csv", [{**start, "tokens": 0, **adapted(8e9, 0)}, *shares])
write("job.csv", [{"tokens": each * 10**9, **adapted(8e9, each * 1e9)} for each in range(13)])
