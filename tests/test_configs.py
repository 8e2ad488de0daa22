"""One account of a config: wrapped or of any type, and the same in every command."""

import json
import select
import socket
import sys
from pathlib import Path

import pytest
from test_counting import config_of
from test_ladders import LLAMA_3B, one_trial  # noqa: F401

import losscast
from losscast import LosscastError
from losscast.hardware.chips import CHIPS, chip_named
from losscast.transformer.built import built_shape
from losscast.transformer.config import countable, shape_of
from losscast.transformer.scaling import trainable

CASES = Path(__file__).parents[2] / "shared" / "cases" / "decisions"
OTHERS = [
    "arcee",
    "bloom",
    "cohere2",
    "ernie4_5_moe",
    "falcon",
    "gemma4_text",
    "gptj",
    "jamba",
    "mamba2",
    "olmo",
    "opt",
    "phi",
    "phimoe",
    "starcoder2",
]


def meta_model(config, kind="AutoModelForCausalLM"):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    with torch.device("meta"):
        return getattr(transformers, kind).from_config(transformers.AutoConfig.for_model(**config))


def text_parameters(config):
    named = meta_model(config, "AutoModelForImageTextToText").named_parameters()
    return sum(each.numel() for name, each in named if "language_model" in name or "lm_head" in name)


@pytest.mark.cautions("approximate-count")
@pytest.mark.parametrize("kind", OTHERS)
def test_any_other_type_equals_transformers(kind):
    config = {"model_type": kind, "num_hidden_layers": 8}
    total, count = meta_model(config).num_parameters(), losscast.count(config)
    assert (countable(config), count.total, sum(count.parts.values())) == (False, total, total)
    assert (count.active < total) == (kind in ("ernie4_5_moe", "jamba", "phimoe"))
    assert (count.shape.attended(100) / 100, min(count.parts.values())) == (
        {"mamba2": 0, "jamba": 1}.get(kind, 8),
        0,
    )


def test_a_saved_config_with_an_infinite_limit(tmp_path):
    model = meta_model({"model_type": "mamba2", "num_hidden_layers": 2})
    model.config.save_pretrained(tmp_path)
    assert "Infinity" in (tmp_path / "config.json").read_text()
    assert losscast.count(tmp_path).total == model.num_parameters()


@pytest.mark.parametrize("kind", ["gpt2", "gemma3_text", "qwen2_moe", "deepseek_v3"])
def test_a_built_model_agrees_with_a_family_that_we_know(kind):
    pytest.importorskip("transformers")
    built, known = built_shape(config_of(kind)), shape_of(config_of(kind))
    assert (built.total, built.active, built.body) == (known.total, known.active, known.body)
    assert built.flops_per_token(8192) == pytest.approx(known.flops_per_token(8192), rel=1e-3)


@pytest.mark.skipif(not CASES.is_dir(), reason="the awkward configs are not in ../shared/cases")
def test_the_wrapped_and_the_hybrid_config():
    wrapped, hybrid = (
        json.loads((CASES / f"{name}-config.json").read_text()) for name in ("wrapped", "hybrid")
    )
    assert losscast.count(wrapped).total == text_parameters(wrapped) == 216_559_616
    count = losscast.count(hybrid)
    assert count.total == meta_model(hybrid).num_parameters() == 428_096_096
    assert (count.total - count.active, count.shape.attended(1)) == (12 * 28 * 3 * 1024 * 256, 3)


@pytest.mark.cautions("text-only")
@pytest.mark.parametrize(
    ("wrapper", "inner", "family"),
    [
        ("mistral3", "mistral", "mistral"),
        ("qwen2_5_vl", "qwen2_5_vl_text", "qwen2"),
        ("qwen3_vl_moe", "qwen3_vl_moe_text", "qwen3_moe"),
        ("glm4v", "glm4v_text", "glm4"),
        ("glm4v_moe", "glm4v_moe_text", "glm4_moe"),
    ],
)
def test_a_wrapped_family_is_counted_without_transformers(wrapper, inner, family, monkeypatch):
    text = config_of(family) | {
        "model_type": inner,
        "head_dim": 24,
        "attention_bias": family.startswith("glm"),
    }
    config = {"model_type": wrapper, "tie_word_embeddings": True, "text_config": text}
    expected = text_parameters(json.loads(json.dumps(config)))
    monkeypatch.setitem(sys.modules, "transformers.modeling_utils", None)
    assert losscast.count(config).total == expected
    assert losscast.count({"model_type": "new", "thinker_config": {"llm_config": config}}).total == expected
    with pytest.raises(losscast.MissingExtraError, match=r"'mamba' is counted by building it.*\[like\]"):
        losscast.count({"model_type": "mamba"})


def test_a_wrapped_model_trains_with_plain_rotary_positions():
    rope = {"type": "mrope", "mrope_section": [4, 4, 4], "rope_theta": 1e6}
    config = trainable(
        config_of("qwen2") | {"model_type": "qwen2_vl", "rope_scaling": rope, "vision_config": {}}
    )
    assert config["rope_scaling"] == {"rope_theta": 1e6}
    assert meta_model(config).num_parameters() == losscast.count(config).total


@pytest.mark.processes
def test_counting_fetches_nothing(monkeypatch):
    pytest.importorskip("transformers")
    with socket.create_server(("127.0.0.1", 0)) as hub:
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.getsockname()[1]}")
        assert losscast.count({"model_type": "gpt_neo"}).total > 1e9  # importing it looks for kernels there
        assert select.select([hub], [], [], 0)[0] == []


def test_counting_runs_no_remote_code_and_refuses_plainly():
    pytest.importorskip("transformers")
    remote = {
        "auto_map": {"AutoModelForCausalLM": "some/one--code.Model"},
        "attn_implementation": "some/kernel",
    }
    assert (
        losscast.count({"model_type": "olmo", **remote}).total == losscast.count({"model_type": "olmo"}).total
    )
    for config, words in (
        ({"model_type": "mine", **remote}, "remote code is never run"),
        ({"model_type": ["olmo"]}, "no decoder-only"),
        ({"model_type": "t5"}, "no decoder-only"),
        ({"model_type": "olmo", "hidden_size": "wide"}, "cannot build"),
        ({"model_type": "olmo", "num_hidden_layers": 10**8}, "10,000 layers"),
    ):
        with pytest.raises(LosscastError, match=words):
            losscast.count(config)
    with pytest.raises(LosscastError, match="Cannot scale"):
        losscast.design(like={"model_type": "olmo"}, budget=1e20)


@pytest.mark.usefixtures("one_trial")
@pytest.mark.cautions("size-convention")
def test_every_command_gives_one_account_of_a_config():
    config = LLAMA_3B | {"max_position_embeddings": 131072, "tie_word_embeddings": False}
    count, cost = losscast.count(config), losscast.cost(like=config, tokens=1e12)
    design = losscast.design(like=config, budget=1e19)
    assert count.context == cost.context == design.runs[0]["context"] == 4096
    assert (cost.models[0].params, cost.cautions) == (count.active, count.cautions)
    assert cost.models[0].training_flops == pytest.approx(count.flops_per_token * 1e12)
    (said,) = (each.facts for each in design.cautions if each.code == "size-convention")
    assert (said["params"], said["active"]) == (design.ladder_params, count.active)
    assert design.params == count.active
    assert "to forecast 3.61B parameters" in repr(design).splitlines()[0]
    assert losscast.cost("7B", "2T").models[0].training_flops == 6 * 7e9 * 2e12


def test_a_measured_time_gives_the_utilisation(cli):
    chips = {"gpu": "h100", "gpus": 256}
    found = losscast.cost("7B", "2T", days=10, price_per_hour=2, **chips)
    assert found.to_dict()["mfu"] == pytest.approx(6 * 7e9 * 2e12 / (10 * 86400 * 256 * 989e12))
    assert (found.models[0].days, found.models[0].total_cost) == pytest.approx((10, 10 * 24 * 256 * 2))
    assert "means a utilisation of 38%." in " ".join(repr(found).split())
    typed = "cost --params 7B --tokens 2T --gpu h100 --gpus 256 --days 10 --json"
    assert cli(*typed.split()).json["mfu"] == found.mfu
    for options, words in (
        ({"days": 1, **chips}, "need 3.84 days"),
        ({"days": 10, "gpu": "h100"}, "needs the chips"),
        ({"days": 10, "mfu": 0.4, **chips}, "decide the utilisation"),
    ):
        with pytest.raises(LosscastError, match=words):
            losscast.cost("7B", "2T", **options)


def test_chips_go_by_their_usual_names_and_hold_gibibytes():
    assert [chip_named(name, "gpu").bf16 for name in ("H800 SXM", "H20", "RTX 3090", "NVIDIA RTX 5090")] == [
        989,
        148,
        71,
        209.5,
    ]
    assert CHIPS["h100"].memory_bytes == 85_899_345_920
