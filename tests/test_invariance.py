"""No answer depends on how its table is ordered, or on what was asked before."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from simulated import Planted, curve, grid, ladder_curves, swarm

import losscast
from losscast.forecasting.model import Evidence

CASES = Path(__file__).parent / "cases"


def named(table):
    return table.assign(name=[f"run-{at}" for at in range(len(table))])


GRID = named(Planted().runs(*grid(4, (10, 20, 40)), 0.004))
SCORED = GRID.eval("easy_acc = 0.9 - loss / 8\nhard_acc = 0.6 - loss / 16")
CHANGES = named(pd.read_csv(CASES / "decisions/fifteen-changes.csv"))
CHANGES = CHANGES[CHANGES["recipe"].isin(CHANGES["recipe"].unique()[:3])]

# Each verb's call, and the tables that it takes.
VERBS = {
    "read_runs": (losscast.read_runs, pd.read_csv(CASES / "diverged.csv")),
    "read_runs of a sweep": (losscast.read_runs, pd.read_csv(CASES / "lr-sweep.csv")),
    "read_runs of curves": (losscast.read_runs, ladder_curves()),
    "forecast": (lambda runs: losscast.forecast(runs, "7B", "2T", accuracy="*_acc"), SCORED),
    "check": (losscast.check, pd.read_csv(CASES / "statistics/bad-largest-run.csv").pipe(named)),
    "fit": (losscast.fit, GRID),
    "plan": (lambda runs: losscast.plan(runs, flops=1e22, inference_tokens="1T"), GRID),
    "plan near one ratio": (
        lambda runs: losscast.plan(runs, flops=1e22),
        named(Planted().runs(*grid(3, (20, 30)), 0.02)),
    ),
    "design": (lambda runs: losscast.design(runs, "7B", "2T", budget=1e20), GRID),
    "compare": (lambda runs: losscast.compare(runs, by="recipe", baseline="base", flops=1e22), CHANGES),
    "mix": (lambda runs: losscast.mix(runs, "1B", "20B"), named(swarm(3, 12))),
    "tune": (lambda runs: losscast.tune(runs, "7B", "2T"), pd.read_csv(CASES / "lr-sweep.csv")),
    "watch": (losscast.watch, curve(2e9, 4e10)[:40], ladder_curves()),
}
OF_THE_INPUT = {"/sources/the table/sha256"}  # which does follow the order


def key_of(item, place):
    if isinstance(item, dict):
        return item.get("name") or item.get("column") or place
    return item if isinstance(item, str) else place


def facts(value, path=""):
    """Every leaf of an answer. Lists of named things follow the input, so they are keyed by name."""
    if isinstance(value, list):
        keyed = {key_of(each, place): each for place, each in enumerate(value)}
        value = keyed if len(keyed) == len(value) else dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {leaf: fact for key, each in value.items() for leaf, fact in facts(each, f"{path}/{key}").items()}


def differences(first, second):
    def same(one, other):
        return other == (pytest.approx(one, rel=1e-6) if isinstance(one, float) else one)

    return {path for path in first | second if not same(first.get(path), second.get(path))}


@pytest.mark.parametrize("verb", VERBS)
def test_no_order_of_rows_or_columns_changes_an_answer(verb, monkeypatch):
    monkeypatch.setattr("losscast.forecasting.information._TRIALS", 2)
    call, *tables = VERBS[verb]
    expected, random = facts(call(*tables).to_dict()), np.random.default_rng(0)
    for order in (lambda count: np.arange(count)[::-1], random.permutation):
        shuffled = (each.iloc[order(len(each)), order(each.shape[1])] for each in tables)
        changed = differences(expected, facts(call(*shuffled).to_dict()))
        assert changed - OF_THE_INPUT == set()


def test_a_second_question_does_not_fit_again(monkeypatch):
    runs, fitted, of = losscast.read_runs(GRID), [], Evidence.of
    monkeypatch.setattr(Evidence, "of", lambda *given: fitted.append(given) or of(*given))
    monkeypatch.setattr("losscast.forecasting.information._TRIALS", 1)
    losscast.forecast(runs, "1B")
    losscast.forecast(runs, "7B", "2T", level=0.5)
    losscast.check(runs)
    losscast.plan(runs, flops=1e22)
    losscast.design(runs, "7B", budget=1e19)
    losscast.watch(curve(2e9, 4e10)[:40], runs)
    assert len(fitted) == 1
    losscast.forecast(runs, "1B", prior="none")
    assert len(fitted) == 2
