"""Counts against `transformers`, and what experts, context and serving do to a plan."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import serving
from simulated import Planted, grid

import losscast
from losscast.transformer.config import ARCHITECTURES

TABLES = Path(__file__).parent / "cases" / "tables"
SMALL = 1e5
LLAMA_8B = serving.MODELS["8B"] | {"max_position_embeddings": 131072}
WORKLOAD = {"gpu": "h100", "price_per_hour": "$2.5", "prompt_tokens": 2000, "output_tokens": 500}


def config_of(kind, seed=0):
    """A small config. Later seeds change or leave out the optional keys."""
    chance = random.Random(seed)
    config = {
        "hidden_size": 96,
        "num_hidden_layers": 6,
        "num_attention_heads": 4,
        "intermediate_size": 160,
        "vocab_size": 300,
        "pad_token_id": 0,
    }
    if kind == "gpt2":
        return {"model_type": kind, "n_embd": 96, "n_layer": 6, "n_head": 4, "vocab_size": 300}
    config["num_key_value_heads"] = (
        4 if kind == "gpt_neox" or kind.startswith("deepseek") or kind.endswith("lite") else 2
    )
    experts = next(
        (
            key
            for part, key in (
                ("deepseek", "n_routed_experts"),
                ("glm4_moe", "n_routed_experts"),
                ("qwen", "num_experts"),
                ("olmoe", "num_experts"),
            )
            if part in kind
        ),
        "num_local_experts",
    )
    optional = {
        "tie_word_embeddings": chance.random() < 0.5,
        "attention_bias": chance.random() < 0.5,
        "sliding_window": 64,
    }
    if any(part in kind for part in ("moe", "deepseek", "mixtral", "oss", "llama4")):
        config |= {experts: 8, "num_experts_per_tok": 2}
    if any(part in kind for part in ("qwen2_moe", "qwen3_moe", "glm4_moe", "deepseek")):
        config["moe_intermediate_size"] = 32
        optional |= (
            {"decoder_sparse_step": 2, "mlp_only_layers": [1]} if "qwen" in kind else {"n_shared_experts": 2}
        )
    if experts == "n_routed_experts":
        config |= {"n_group": 1, "topk_group": 1}
        optional |= {} if "lite" in kind else {"first_k_dense_replace": 2}
        optional |= (
            {"use_qk_norm": True} if kind == "glm4_moe" else {"q_lora_rank": chance.choice([None, 24])}
        )
    optional |= {
        "granitemoeshared": {"shared_intermediate_size": 48},
        "llama4_text": {"interleave_moe_layer_step": 2},
        "llama": {"mlp_bias": True},
    }.get(kind, {})
    config |= {"intermediate_size_mlp": 200} if kind == "llama4_text" else {}
    return {
        "model_type": kind,
        **config,
        **{key: item for key, item in optional.items() if seed and chance.random() < 0.7},
    }


def built(config):
    """Total and active parameters, and the layers that attend to a window, as `transformers` has them."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    settings = transformers.AutoConfig.for_model(**config)
    with torch.device("meta"):
        sizes = {
            name: each.numel()
            for name, each in transformers.AutoModelForCausalLM.from_config(settings).named_parameters()
        }
    routed = sum(size for name, size in sizes.items() if ".experts." in name)
    count = next(
        (config[key] for key in ("num_experts", "num_local_experts", "n_routed_experts") if key in config), 1
    )
    return (
        sum(sizes.values()),
        sum(sizes.values()) - routed * (count - config.get("num_experts_per_tok", 1)) // count,
        settings,
    )


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_counts_equal_those_of_transformers(kind):
    for seed in range(4):
        config = config_of(kind, seed)
        count, (total, active, settings) = losscast.count(config), built(config)
        assert (count.total, count.active) == (total, active), config
        assert losscast.count(settings.to_dict()).shape.total == total
        if kinds := getattr(settings, "layer_types", None):
            assert count.shape.windowed_layers == len(kinds) - kinds.count("full_attention"), config


def test_the_two_awkward_configs():
    assert losscast.count(TABLES / "moe-config.json").total == 36_017_152
    windowed = losscast.count(TABLES / "window-config.json", context=16384)
    assert (
        windowed.flops_per_token == losscast.count(TABLES / "window-config.json", context=512).flops_per_token
    )
    assert windowed.total == built(json.loads((TABLES / "window-config.json").read_text()))[0]


def test_deepseek_v3_as_published():
    sizes = {
        "hidden_size": 7168,
        "num_hidden_layers": 61,
        "num_attention_heads": 128,
        "intermediate_size": 18432,
    }
    count = losscast.count({"model_type": "deepseek_v3", "vocab_size": 129280, **sizes})
    assert (round(count.total / 1e9), int(count.active / 1e9), count.shape.cache_width) == (671, 37, 576)


def test_context_is_assumed_short_and_reaches_plan_and_cost():
    count = losscast.count(LLAMA_8B)
    assert (count.context, [each.code for each in count.cautions]) == (4096, ["assumed-context"])
    exact = losscast.count(LLAMA_8B, context=32768).flops_per_token
    assert losscast.cost(like=LLAMA_8B, tokens=1e12, context=32768).models[0].training_flops == pytest.approx(
        exact * 1e12
    )
    assert losscast.cost("8B", 1e12, context=32768).models[0].training_flops == pytest.approx(
        exact * 1e12, rel=0.15
    )
    sizes = [losscast.plan(flops=1e22, context=context).params for context in (None, 4096, 32768)]
    assert sizes[0] == pytest.approx(9.129e9, rel=1e-3)
    assert sizes[2] < 0.8 * sizes[1] < 0.8 * sizes[0]


def sparse_runs(gain=0.35):
    params, tokens = grid()
    times = np.resize([1, 4, 16], len(params))
    table = Planted().runs(params * times**gain, tokens, 0.002)
    return table.drop(columns="params").assign(active_params=params, total_params=params * times)


def test_a_planted_gain_from_experts_is_recovered_and_a_borrowed_one_is_said():
    result = losscast.forecast(sparse_runs(), "3B", "100B", total_params="30B")
    assert result.loss[0] == pytest.approx(Planted().loss(3e9 * 10**0.35, 1e11), rel=0.01)
    dense = Planted().runs(*grid(), 0.002)
    plain, borrowed = (losscast.forecast(dense, "3B", "100B", total_params=total) for total in ("3B", "30B"))
    assert "borrowed-experts" in {each.code for each in borrowed.cautions} - {
        each.code for each in result.cautions
    }
    assert np.log(borrowed.high / borrowed.low) > 1.5 * np.log(plain.high / plain.low)
    assert plain.loss[0] == losscast.forecast(dense, "3B", "100B").loss[0]


def test_a_plan_with_experts():
    plan = losscast.plan(sparse_runs(), flops=1e22, max_total_params="60B")
    assert plan.params < plan.total_params == pytest.approx(6e10)
    assert plan.loss == pytest.approx(
        losscast.forecast(sparse_runs(), plan.params, plan.tokens, total_params=6e10).loss[0]
    )
    dense = plan.alternative("dense")
    assert dense.training_flops > 1.3e22
    assert losscast.forecast(sparse_runs(), dense.params, dense.tokens, total_params=dense.params).loss[
        0
    ] == pytest.approx(plan.loss)
    assert losscast.plan(flops=1e23, max_memory="80GB", experts=True).total_params == pytest.approx(
        0.75 * 80 * 2**30 / 2
    )


def test_experts_against_dense_at_equal_compute():
    params, tokens = grid()
    sparse = (
        Planted()
        .runs(params * 2, tokens, 0.002, 1)
        .drop(columns="params")
        .assign(active_params=params, total_params=8 * params)
    )
    result = losscast.compare(Planted().runs(params, tokens, 0.002), sparse)
    assert (result.verdict, result.multiplier) == ("better", pytest.approx(2, rel=0.15))


def test_the_roofline_is_near_published_measurements():
    assert pd.DataFrame(serving.compared())["ratio"].between(0.4, 1.6).all()


def test_a_workload_prices_serving_and_limits_the_plan():
    bill = losscast.cost("70B", "2T", inference_tokens="1T", **WORKLOAD).models[0]
    assert bill.replica.chips >= 2
    assert bill.inference_cost == pytest.approx(1e6 * bill.replica.price_per_million_tokens)
    assert bill.inference_gpu_hours == pytest.approx(
        1e12 / 5 / bill.replica.tokens_per_second * bill.replica.chips / 3600
    )
    quick = losscast.cost("70B", "2T", user_speed=60, **WORKLOAD).models[0].replica
    assert quick.tokens_per_second_per_user >= 59.9 > bill.replica.tokens_per_second_per_user
    plan = losscast.plan(money="$500k", inference_tokens="5T", **WORKLOAD)
    assert (plan.total_cost, plan.currency) == (pytest.approx(5e5), "$")
    assumed = losscast.plan(money="$500k", inference_tokens="5T", gpu="h100", price_per_hour=2.5)
    assert plan.params < assumed.params
    assert "At 4% to 40% in serving" in " ".join(repr(assumed).split())
    assert losscast.plan(flops=1e24, max_memory="80GB", **WORKLOAD).params < 3.6e10
    assert losscast.plan(gpu="h100", gpus=1, days=1, precision="fp8").flops == pytest.approx(
        86400 * 1979e12 * 0.4
    )


def test_borrowed_laws_get_their_own_sizes_and_kaplans_joint_constants():
    plan = losscast.plan(flops=1e17, settings="steplaw")
    assert plan.lr == pytest.approx(1.79 * plan.shape.body**-0.713 * plan.tokens**0.307, rel=0.1)
    assert losscast.cost(1e9, 2e10, law="kaplan").models[0].loss == pytest.approx(2.374, abs=1e-3)
