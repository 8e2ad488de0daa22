import next_runs
import numpy as np
import pytest
from simulated import Planted, ladder
from test_ladders import TINY, one_trial  # noqa: F401

import losscast
from losscast import LosscastError
from losscast.ladder.storage import load_ladder


def ratios(design):
    return {round(run["tokens"] / run["params"]) for run in design.runs}


@pytest.mark.parametrize(
    ("params", "budget", "vocab"),
    [(2e4, 2e10, None), (1e6, 3e12, None), (1e9, 1e19, 32000), (7e10, 1e22, 128000)],
)
@pytest.mark.usefixtures("one_trial")
def test_a_first_ladder(params, budget, vocab):
    design = losscast.design(params=params, budget=budget, vocab=vocab)
    assert 5 <= len({run["params"] for run in design.runs}) <= 8
    assert ratios(design) == {20}
    assert 0.5 * budget < design.total_flops == pytest.approx(sum(run["flops"] for run in design.runs))
    assert design.total_flops <= budget


@pytest.mark.usefixtures("one_trial")
def test_other_ratios_and_isoflop_grids():
    assert max(ratios(losscast.design(params="7B", tokens="2T", budget=1e21))) == 286
    assert ratios(losscast.design(params="7B", budget=1e21, allocation=True)) == {5, 20, 80}
    runs = losscast.design(params="7B", budget=1e21, isoflop=True).runs
    table = Planted().runs(
        *(np.array([run[key] for run in runs], dtype=float) for key in ("params", "tokens"))
    )
    assert len(losscast.fit(table, "isoflop").optima) == 4


def test_a_larger_budget_promises_a_narrower_interval():
    small, large = (
        losscast.design(params="7B", budget=budget).expected_half_width for budget in (1e19, 1e21)
    )
    assert large < small / 1.5


def test_next_runs_narrow_the_interval_and_settle_the_allocation():
    finished = Planted().runs(*ladder(5), 0.003)
    design = losscast.design(finished, "7B", "2T", budget=5e20)
    assert design.total_flops <= 5e20
    assert design.expected_half_width < 0.8 * design.current_half_width
    assert len(ratios(losscast.design(finished, "7B", budget=1e20, allocation=True))) > 1


def test_proposals_beat_random_and_cheapest_picks():
    """In the usual case. A proposed run that reveals a surprise rightly widens the interval."""
    widths = next_runs.simulated(16).groupby("picks")["half_width"]
    assert widths.median()["proposed"] < min(widths.median()["random"], widths.median()["cheapest"])
    assert widths.mean()["proposed"] < widths.mean()["cheapest"]


@pytest.mark.parametrize("layout", [{"like": TINY, "domains": "a,b,c"}, {"isoflop": True}])
@pytest.mark.usefixtures("one_trial")
def test_the_least_budget_quoted_is_accepted(layout):
    with pytest.raises(LosscastError, match="smallest ladder costs") as refusal:
        losscast.design(params="1M", budget=1e9, **layout)
    quoted = float(str(refusal.value).split()[-1].rstrip("."))
    assert 0.9 * quoted < losscast.design(params="1M", budget=quoted, **layout).total_flops <= quoted


@pytest.mark.usefixtures("one_trial")
def test_a_trunk_has_its_own_batch_and_a_branch_one_near_its_own():
    design = losscast.design(params="8B", tokens="5T", budget=1e22, branch=True, allocation=True)
    for run in design.runs:
        tuned = losscast.tune(params=run["params"], tokens=run["tokens"], law="steplaw").batch_tokens
        assert 0.99 < run["batch"] * run["context"] / tuned < (2.6 if "trunk" in run else 1.01)
    assert (max(ratios(design)), design.saving > 0.05) == (625, True)


@pytest.mark.cautions("over-budget", "far-reach", "assumed-ratio", "little-gain", "own-recipe")
def test_a_poor_budget_is_said_to_be_poor():
    design = losscast.design(params="1M", budget=1.5e10, context=256)
    assert design.total_flops > design.budget
    design = losscast.design(Planted().runs(*ladder(5), 0.003), "7B", budget=1e17, vocab=256)
    assert design.expected_half_width > 0.95 * design.current_half_width


@pytest.mark.usefixtures("one_trial")
def test_the_ladder_file_is_editable(tmp_path):
    design, path = losscast.design(params="1M", budget=1e12), tmp_path / "ladder.toml"
    design.save(path)
    assert load_ladder(path) == (design._ladder, [])
    text, first = path.read_text(), design.runs[0]
    longer = text.replace(f"tokens = {first['tokens']}", 'tokens = "1M"')
    for edited, words in (
        (longer, "Delete one"),
        (text.replace("seed", "sead"), "sead"),
        (text.replace("version = 4", "version = 5"), "Upgrade"),
        (text.replace("layers = 2", "layers = -2"), "layers"),
    ):
        path.write_text(edited)
        with pytest.raises(LosscastError, match=words):
            load_ladder(path)
    path.write_text(longer.replace(f"steps = {first['steps']}\n", ""))
    assert load_ladder(path)[0].runs[0].tokens == pytest.approx(1e6, rel=1e-3)


@pytest.mark.usefixtures("one_trial")
def test_a_ladder_of_real_size_has_even_heads():
    design = losscast.design(params="3B", tokens="600B", budget=3e20, allocation=True)
    assert all(run["heads"] % 2 == 0 and run["width"] % 128 == 0 for run in design.runs)
