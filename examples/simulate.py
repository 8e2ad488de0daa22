"""Write the README's three files. They are simulated, from a law with noise: no model was trained."""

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
