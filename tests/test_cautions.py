"""Every caution is raised by a real call, and every flag that a message names exists."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from messages import FLAG, VERBS, flags_of
from simulated import Planted, curve, grid, ladder, swarm
from test_ladders import LLAMA_3B

import losscast
from losscast import cautions

TESTS = Path(__file__).parent
GRID, LADDER = Planted().runs(*grid(4, (10, 20, 40)), 0.002), Planted().runs(*ladder(5), 0.002)
SCORE, LARGEST = 0.9 - GRID["loss"] / 8, GRID["params"] == GRID["params"].max()
LIVE = curve(1e9, 2e10)[:40]


def isoflop_with_a_lone_run():
    sizes = 1e8 * 2.0 ** np.arange(-3, 4)
    params = np.r_[sizes, 2 * sizes, 4 * sizes, 1e10]
    return Planted().runs(params, np.r_[np.repeat([1.2e18, 4.8e18, 1.92e19], 7), 1e22] / 6 / params)


def swarm_with_a_bad_run():
    table = swarm(1, 20)
    table.loc[3, table.filter(like="loss_").columns] *= 1.5
    return table


def watched_past_its_end():
    watcher = losscast.Watcher(tokens=1e9)
    for row in LIVE.itertuples():
        watcher.log(tokens=row.tokens, loss=row.loss)
    return watcher.look()


# Each call raises the codes in its key.
CALLS = {
    "accuracy-percent accuracy-missing at-chance accuracy-check-doubtful accuracy-check-fail": lambda: (
        losscast.forecast(
            GRID.assign(flat=25.0, partial=SCORE.mask(LARGEST), leap=SCORE + 0.25 * LARGEST),
            "1B",
            accuracy=["flat", "partial", "leap"],
        )
    ),
    "below-runs assumed-sparsity repeated-data": lambda: losscast.forecast(
        GRID.eval("total_params = 4 * params\nunique_tokens = 1e8").rename(
            columns={"params": "active_params"}
        ),
        "7k",
    ),
    "one-ratio far-ratio borrowed-experts": lambda: losscast.forecast(
        LADDER, "1B", "200B", total_params="8B"
    ),
    "ignored-target": lambda: losscast.forecast(LADDER.drop(columns="tokens"), "1B", "20B"),
    "check-fail odd-slope": lambda: losscast.forecast(TESTS / "cases/statistics/rising.csv", "7B"),
    "check-doubtful one-run-decides": lambda: losscast.forecast(
        TESTS / "cases/statistics/bad-largest-run.csv", "7B", "140B"
    ),
    "metric-doubtful": lambda: losscast.forecast(
        losscast.read_runs(LADDER[:3].eval("loss_a = loss\nloss_b = loss + 1"), loss="loss_*"), "1B"
    ),
    "best-per-budget": lambda: losscast.fit(GRID, "compute"),
    "ignored-variable": lambda: losscast.fit(GRID, "size"),
    "no-spare-runs": lambda: losscast.fit(LADDER[:3].drop(columns="tokens")),
    "on-bound unidentified": lambda: losscast.fit(Planted().runs(*grid(3, (10, 20, 40)), 0.02)),
    "profile-skipped": lambda: losscast.fit(isoflop_with_a_lone_run(), "isoflop"),
    "assumed-law borrowed-law size-capped many-epochs": lambda: losscast.plan(
        flops=1e22, unique_tokens="1B", max_params="1B"
    ),
    "kaplan-undertrains serving-only-priced": lambda: losscast.plan(
        law="kaplan", flops=1e21, inference_tokens="1T"
    ),
    "money-unspent": lambda: losscast.plan(
        law="besiroglu", flops=1e20, money=1e7, inference_tokens="1B", price_per_exaflop=1
    ),
    "unchecked-law": lambda: losscast.plan(law=losscast.fit(GRID), flops=1e22),
    "size-from-prior context-ignored": lambda: losscast.plan(
        LADDER.eval("flops = 7 * params * tokens"), flops=1e22, context=4096
    ),
    "size-unsettled": lambda: losscast.plan(
        Planted().runs(*grid(3, (20, 30)), 0.02), flops=1e24, prior="none"
    ),
    "borrowed-settings": lambda: losscast.tune(params="1B", tokens="20B", law="steplaw"),
    "level-not-forecast borrowed-repeats supply-limit mixture-edge": lambda: losscast.mix(
        swarm(1, 20), "1B", "20B", supply="code=100M", baseline="web=.01,code=.97,wiki=.01,books=.01"
    ),
    "rounded-size few-steps": lambda: losscast.plan(flops=5e10, like=LLAMA_3B, gpus=8),
    "level-doubtful": lambda: losscast.mix(swarm(3, 12), "1B", "20B"),
    "maybe-diverged": lambda: losscast.mix(swarm_with_a_bad_run()),
    "schedule-tokens schedule-differs planned-change": lambda: losscast.watch(
        LIVE, schedule="wsd:warmup=2000", changes="15B"
    ),
    "other-loss": lambda: losscast.watch(
        LIVE.rename(columns={"loss": "train_loss"}), LADDER.rename(columns={"loss": "val_loss"})
    ),
    "thin-ladder": lambda: losscast.watch(LIVE, LADDER[:2]),
    "past-plan": watched_past_its_end,
}


@pytest.mark.parametrize("codes", CALLS)
def test_a_call_gives_its_cautions(codes):
    assert set(codes.split()) <= {each.code for each in CALLS[codes]().cautions}


@pytest.mark.cautions("not-converged")
def test_a_fit_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr("losscast.forecasting.laplace.MAX_TURNS", 1)
    assert "not-converged" in {each.code for each in losscast.forecast(LADDER, "1B").cautions}


def test_every_code_is_raised_by_some_test():
    tests = "".join(path.read_text(encoding="utf-8") for path in TESTS.glob("test_*.py"))
    marked = re.findall(
        r"[a-z-]+", " ".join([*re.findall(r"@pytest\.mark\.cautions\((.*?)\)", tests, re.S), *CALLS])
    )
    assert {entry.partition("/")[0] for entry in cautions.table()} - {"reason", *marked} == set()


def texts_in_source():
    for path in Path(losscast.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                yield node.value


def test_every_flag_in_a_message_exists():
    """A quoted command must have them itself. `messages` checks those that are completed at run time."""
    every, checked = set().union(*map(flags_of, VERBS.values())), []
    for text in (*cautions.table().values(), *texts_in_source()):
        for words in re.findall(r"`((?:losscast )?(?:[a-z]+ )?--[^`]*)", text):
            command = words.removeprefix("losscast ").split()[0]
            known = flags_of(command) if command in VERBS.values() else every
            checked += [(flag, flag in known) for flag in FLAG.findall(words)]
    assert len(checked) > 200
    assert [flag for flag, exists in checked if not exists] == []
