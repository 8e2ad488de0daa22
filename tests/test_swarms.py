"""A swarm reads the same however its table is laid out."""

import numpy as np
import pandas as pd
import pytest
from simulated import swarm

import losscast
from losscast import LosscastError
from losscast.mixing.swarm import read_supply, read_swarm

TABLE = swarm(1, 20)
LOSSES = TABLE.filter(like="loss_")


def same(first, second):
    assert (first.domains, first.metrics) == (second.domains, second.metrics)
    assert first.weights.tolist() == second.weights.tolist()
    assert first.losses == pytest.approx(second.losses, rel=1e-14)


def test_no_order_of_rows_or_columns_matters():
    shuffled = TABLE.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=1)
    same(read_swarm(shuffled, {}), read_swarm(TABLE, {}))
    assert losscast.mix(shuffled).gain == losscast.mix(TABLE).gain


def test_several_perplexities_are_converted():
    same(read_swarm(TABLE.assign(**np.exp(LOSSES)), {"perplexity": True}), read_swarm(TABLE, {}))


def test_a_swarm_is_not_doubted_for_being_one():
    runs = losscast.read_runs(TABLE)
    assert [each.code for each in runs.cautions] == ["maybe-mixed"]
    assert read_swarm(runs, {}).cautions == ()


@pytest.mark.cautions("joined", "weights-found")
def test_weights_and_losses_in_two_files(cases, cli):
    files = [cases / "swarm" / f"swarm-{part}.csv" for part in ("weights", "losses")]
    weights, losses = map(pd.read_csv, files)
    table = weights.merge(losses).rename(columns=lambda header: header.replace("train_", "weight_"))
    expected = read_swarm(table, {"run_size": "5M"})
    assert expected.domains == ("code", "news", "papers")
    same(read_swarm([weights[::-1], losses], {"run_size": "5M"}), expected)
    same(read_swarm(files[1], {"run_size": "5M", "join": files[0], "weight": "train_*"}), expected)
    short = read_swarm([losses[:-1], weights], {"run_size": "5M"})
    assert [each.runs for each in short.cautions if each.code == "joined"] == [("30",)]
    done = cli("mix", *files, "--run-size", "5M", "--weight-column", "train_*", "--aim", "code", "--json")
    assert max(done.json["weights"], key=done.json["weights"].get) == "code"


@pytest.mark.parametrize("baseline", ["web=.5,web=.3", "web=.5,Web=.3", {"web": 0.5, "WEB": 0.3}])
def test_a_domain_named_twice_is_refused(baseline):
    with pytest.raises(LosscastError, match="twice"):
        read_swarm(TABLE, {}).mixtures(baseline)


@pytest.mark.cautions("untried-domain", "assumed-supply")
def test_what_a_swarm_leaves_open_is_named():
    found = read_swarm(TABLE.assign(weight_math=0), {})
    assert (
        "math" in losscast.mix(TABLE.assign(weight_math=0), tokens="1B", supply="web=1T").cautions[0].message
    )
    assert np.isinf(read_supply("web=1T", found)[0]).sum() == 4
