import itertools

import numpy as np
import pandas as pd
import pytest
import sweeps
from simulated import Planted

import losscast
from losscast import LosscastError


def best(params, tokens):
    return 2e-3 * (params / 1e8) ** -0.5 * (tokens / 2e9) ** 0.2, 2e5 * (tokens / 2e9) ** 0.5


def sweep(rates=range(-13, -5), batches=range(15, 22)):
    grid = itertools.product([5e7, 1e8, 2e8], [1e9, 4e9], 2.0 ** np.array(rates), 2.0 ** np.array(batches))
    table = pd.DataFrame(grid, columns=["params", "tokens", "lr", "batch_tokens"])
    lr, batch = best(table["params"], table["tokens"])
    off = np.log(table["lr"] / lr) ** 2 + np.log(table["batch_tokens"] / batch) ** 2
    return table.assign(
        loss=(Planted().loss(table["params"], table["tokens"]) * (1 + 0.005 * off)).mask(table["lr"] > 4 * lr)
    )


def test_planted_settings_among_diverged_runs():
    result = losscast.tune(sweep(), "1B", "20B")
    assert (result.lr, result.batch_tokens) == pytest.approx(best(1e9, 2e10), rel=0.05)
    assert result.lr_low < best(1e9, 2e10)[0] < result.lr_high
    assert "grid-edge" not in {each.code for each in result.cautions}


@pytest.mark.cautions("grid-edge")
def test_learning_rate_alone_and_the_edge_of_the_grid():
    result = losscast.tune(sweep(range(-13, -8), [18]).drop(columns="batch_tokens"), "1B", "20B")
    assert result.batch_tokens is None
    assert "grid-edge" in {each.code for each in result.cautions}


@pytest.mark.cautions("no-setting", "batch-not-in-tokens", "far-reach")
def test_what_a_sweep_cannot_use_is_named():
    table = sweep(batches=[18]).drop(columns="batch_tokens").assign(batch_size=256)
    table.loc[0, "lr"] = np.nan
    found = {each.code: each.runs for each in losscast.tune(table, "70B", "2T").cautions}
    assert (found["no-setting"], {"batch-not-in-tokens", "far-reach"} <= set(found)) == (("row 1",), True)


def test_what_is_missing_is_named():
    table = sweep()
    with pytest.raises(LosscastError, match="each of 3 small sizes"):
        losscast.tune(table[table["params"] == 1e8], "1B", "20B")
    with pytest.raises(LosscastError, match="one line"):
        losscast.tune(table[table["tokens"] == 1e9], "1B", "20B")
    with pytest.raises(LosscastError, match="no lr"):
        losscast.tune(table.drop(columns=["lr", "batch_tokens"]), "1B", "20B")


@pytest.mark.parametrize(
    ("law", "tokens", "expected"),
    [
        ("steplaw", 1e11, (1.6325e-3, 1.1077e6)),
        ("deepseek", 1e21 / 6e9, (7.3939e-4, 2.1601e6)),
        ("porian", 1e11, (2.1291e-3, 1.6086e6)),
    ],
)
def test_published_laws(law, tokens, expected):
    result = losscast.tune(params=1e9, tokens=tokens, law=law)
    assert (result.lr, result.batch_tokens) == pytest.approx(expected, rel=1e-4)


def test_plan_and_design_use_the_result():
    tuned = losscast.tune(sweep(), "1B", "20B")
    plan = losscast.plan(flops=1e21, settings=tuned)
    assert (plan.lr, plan.batch_tokens) == pytest.approx(best(plan.params, plan.tokens), rel=0.1)
    for run in losscast.design(params="7B", budget=1e20, settings=tuned).runs:
        assert (run["lr"], run["batch"] * run["context"]) == pytest.approx(
            best(run["params"], run["tokens"]), rel=0.1
        )


def test_step_law_at_one_billion(data):
    assert max(sweeps.regrets(data / "sweeps" / "steplaw.csv", None)) <= 0.0015
