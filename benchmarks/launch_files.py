"""The launch files for torchtitan and Megatron-LM, through those trainers' own loaders. No GPU is needed.

python benchmarks/launch_files.py [torchtitan] [megatron]

Run it in an environment that has losscast, `transformers` and the trainers: see docs/benchmarks.md.
It stops at the first thing that differs from the plan.
"""

import io
import json
import logging
import os
import runpy
import subprocess
import sys
import tempfile
import typing
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock, patch

from losscast.errors import InputError
from losscast.hardware.memory import Layout
from losscast.ladder.spec import Ladder, Spec
from losscast.ladder.trainers import launch_file
from losscast.transformer.config import shape_of

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 176,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 250,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 48}
MODELS: dict[str, dict[str, Any]] = {
    "llama": {"model_type": "llama"},
    "llama 3.2": {"model_type": "llama", "tie_word_embeddings": True, "rms_norm_eps": 1e-5}
    | {"rope_theta": 5e5, "rope_scaling": LLAMA3_ROPE, "max_position_embeddings": 131072},
    "mistral": {"model_type": "mistral", "head_dim": 16},
    "mistral, windowed": {"model_type": "mistral", "sliding_window": 16},
    "qwen2": {"model_type": "qwen2"},
    "qwen3": {"model_type": "qwen3", "head_dim": 32, "rope_parameters": {"rope_theta": 1e6}},
    "mixtral": {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": {"model_type": "qwen3_moe", **_EXPERTS},
}
SCHEDULES: list[dict[str, Any]] = [
    {"schedule": schedule, "floor": floor, "decay": 70 * (schedule == "wsd")}
    for schedule in ("linear", "cosine", "wsd", "constant")
    for floor in (0.0, 0.1)
]
SPEC = Spec(
    name="run",
    width=64,
    layers=2,
    heads=8,
    context=64,
    batch=48,
    steps=300,
    lr=3e-5,
    adam_lr=3e-5,
    weight_decay=0.1,
    optimizer="adamw",
    warmup=30,
    config=SIZES | MODELS["llama"],
)
LAYOUT = Layout(
    devices=1,
    fits=True,
    fewest_devices=1,
    micro_batch=5,
    sharded=False,
    recompute=False,
    tensor=1,
    pipeline=1,
)
WITHOUT_GPU = [  # Megatron-LM's plain layers, in place of Transformer Engine's
    "--transformer-impl=local",
    "--use-cpu-initialization",
    "--no-rope-fusion",
    "--no-persist-layer-norm",
    "--no-gradient-accumulation-fusion",
]


def check_rates(spec: Spec, shares: list[float]) -> None:
    """A trainer takes the rate at a step's start or at its end, and `Spec` takes it in the middle."""
    assert len(shares) == spec.steps
    for step, share in enumerate(shares):
        ends = spec.rate(step - 0.5), spec.rate(step + 0.5)
        assert min(abs(share - each) for each in ends) < 1e-9, (step, share, ends)


def cases() -> Iterator[tuple[str, Spec, Layout]]:
    for name, config in MODELS.items():
        yield name, replace(SPEC, config=SIZES | config), LAYOUT
    for each in SCHEDULES:
        yield f"{each['schedule']} to {each['floor']}", replace(SPEC, **each), LAYOUT
    yield "a mixture", replace(SPEC, weights={"web": 3, "it's\n$(code)": 1, "none": 0}), LAYOUT
    yield "two rates", replace(SPEC, adam_lr=1e-3), LAYOUT
    yield "muon", replace(SPEC, optimizer="muon"), LAYOUT
    yield "replicated", SPEC, replace(LAYOUT, devices=8)
    split = replace(LAYOUT, devices=8, micro_batch=1, sharded=True, recompute=True)
    split = replace(split, tensor=2, pipeline=2, split_recompute=True)
    yield "split", SPEC, split
    yield "split experts", replace(SPEC, config=SIZES | MODELS["mixtral"]), split


def reference(spec: Spec) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    # Large weights, so that a wrong rope or router shows in the logits.
    config = json.loads(json.dumps(spec.config)) | {"initializer_range": 0.2}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(**config)).eval()


def first_domains_share(config: Any, folder: Path) -> float:
    """Of the tokens that torchtitan's loader gives, where the first domain's documents are the shorter."""
    for number, domain in enumerate(config.dataloader.dataset.datasets):
        file = folder / f"{number}.jsonl"
        file.write_text(100 * (json.dumps({"text": str(number) * (20 + 200 * number)}) + "\n"))
        domain.dataset.dataset.source.patterns = (str(file),)
    size = config.training.num_tokens_per_microbatch_per_dp_rank
    loader = config.dataloader.build(
        dp_world_size=1,
        dp_rank=0,
        tokenizer=MagicMock(encode=lambda text, **_: list(map(int, text))),
        max_context_length=config.model.max_context_length,
        num_tokens_per_microbatch=size,
    )
    share = sum(int((each.labels == 0).sum()) for each in islice(loader, 200)) / 200 / size
    loader.close()
    return share


def torchtitan(path: Path, spec: Spec, layout: Layout) -> str:
    import torch
    from torchtitan.config import ConfigLoader

    # Kernels for linear attention, which these models do not use, and which older attn-gyms lack.
    for kind in ("gdn", "kda"):
        sys.modules.setdefault(f"attn_gym.linear.{kind}.impl.warpdrive", MagicMock())
    loaded = []
    with (
        patch("torchtitan.train.main", lambda: loaded.append(ConfigLoader().load())),
        patch("sys.argv", [str(path)]),
    ):
        runpy.run_path(str(path), run_name="__main__")
    (config,) = loaded
    training, model = config.training, config.model.build()
    count = sum(each.numel() for each in model.parameters())
    assert count == shape_of(spec.config).total
    assert (training.steps, config.model.max_context_length) == (spec.steps, spec.context)
    assert training.num_tokens_per_train_step == spec.batch_tokens
    assert not spec.batch_tokens % (training.num_tokens_per_microbatch_per_dp_rank * layout.devices)

    optimisers = config.optim.optimizer.build(model_parts=[model])
    matrices, others = (each.param_groups[0] for each in optimisers)
    assert (matrices["lr"], others["lr"]) == (spec.lr, spec.adam_lr)
    assert all(each.ndim > 1 for each in matrices["params"])
    scheduler = config.optim.lr_scheduler.build(optimizers=optimisers, training_steps=training.steps)
    check_rates(spec, [scheduler.schedulers[0].lr_lambdas[0](step) for step in range(spec.steps)])

    model.init_states()
    other, tokens = reference(spec), torch.randint(SIZES["vocab_size"], (spec.context,))
    found = f"{count:,} parameters"
    if spec.weights:
        share = first_domains_share(config, path.parent)
        assert abs(share - 0.75) < 0.02, share
        found += f", {share:.1%} of tokens from the first domain"
    if shape_of(spec.config).experts:  # their kernels need a GPU
        return found

    def attend(query: Any, key: Any, value: Any, **options: Any) -> Any:
        heads = (each.transpose(0, 1) for each in (query, key, value))
        return torch.nn.functional.scaled_dot_product_attention(
            *heads, is_causal=True, enable_gqa=True, scale=options.get("scale")
        ).transpose(0, 1)

    for layer in model.layers.values():  # its attention kernel needs a GPU too
        layer.attention.inner_attention.forward = attend
    adapter = model.state_dict_adapter_cls(config.model, None)
    unused = MagicMock(DistMoeRoutedExperts=MagicMock(Config=type(None)))  # it needs a nightly PyTorch
    with patch.dict(sys.modules, {"torchtitan.models.common.dist_moe": unused}):
        model.load_state_dict(adapter.from_hf(other.state_dict()))
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        gap = (model(tokens, torch.arange(spec.context)) - other(tokens[None]).logits[0]).abs().max()
    assert gap < 1e-3, gap
    return f"{found}, logits within {gap:.0e} of transformers'"


def megatron(path: Path, spec: Spec, layout: Layout) -> str:
    import torch
    from torch.testing._internal.distributed.fake_pg import FakeStore
    from typing_extensions import override

    typing.override = override  # all that its parser needs of Python 3.12
    from megatron.core import parallel_state
    from megatron.core.process_groups_config import ProcessGroupCollection
    from megatron.training import training
    from megatron.training.argument_utils import (
        gpt_config_from_args,
        gpt_data_config_from_args,
        pretrain_cfg_container_from_args,
    )
    from megatron.training.arguments import parse_args, validate_args
    from megatron.training.models.gpt import GPTModelBuilder

    echo = ["sh", "-c", r'printf "%s\0" "$CUDA_DEVICE_MAX_CONNECTIONS" "$@"', "sh"]
    connections, *flags, _ = subprocess.check_output(["bash", path, *echo], text=True).split("\0")
    with (
        patch("sys.argv", ["pretrain_gpt.py", *flags, *WITHOUT_GPU]),
        patch.dict(os.environ, WORLD_SIZE=str(layout.devices), CUDA_DEVICE_MAX_CONNECTIONS=connections),
        patch("megatron.training.arguments.get_device_arch_version", lambda: 9),  # an H100's
        redirect_stdout(io.StringIO()),
    ):
        args = validate_args(parse_args())
        data = gpt_data_config_from_args(args)
        config = pretrain_cfg_container_from_args(args, gpt_config_from_args(args), data_cfg=data)
        config.validate()
        config.finalize()
        replicas = config.get_data_parallel_size()
    assert (config.train.global_batch_size, config.train.train_iters) == (spec.batch, spec.steps)
    assert not spec.batch % (config.train.micro_batch_size * replicas)
    assert args.seq_length == spec.context

    with patch.multiple(training, get_run_config=lambda: config, get_args=lambda: args):
        optimiser = torch.optim.SGD([torch.zeros(1)])
        scheduler, shares = training.get_optimizer_param_scheduler(optimiser), []
    for _ in range(spec.steps):
        shares.append(optimiser.param_groups[0]["lr"] / spec.lr)
        scheduler.step(spec.batch)
    check_rates(spec, shares)

    other = reference(spec)
    assert config.model.transformer.layernorm_epsilon == other.config.rms_norm_eps
    found = f"{sum(each.startswith('--') for each in flags)} flags"
    if layout.devices > 1:
        return found
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel(create_gloo_process_groups=False)
    with patch("torch.cuda.current_device", lambda: "cpu"), patch("torch.cuda.Stream"):
        model = GPTModelBuilder(config.model).build_model(ProcessGroupCollection.use_mpu_process_groups())
    parallel_state.destroy_model_parallel()
    torch.distributed.destroy_process_group()
    count = sum(each.numel() for each in model.parameters())
    assert count == shape_of(spec.config).total
    assert torch.allclose(model.rotary_pos_emb.inv_freq, other.model.rotary_emb.inv_freq, atol=0)
    return f"{found}, {count:,} parameters"


CHECKS: dict[str, tuple[str, Callable[[Path, Spec, Layout], str]]] = {
    "torchtitan": ("torchtitan", torchtitan),
    "megatron": ("megatron-core", megatron),
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for trainer in sys.argv[1:] or CHECKS:
        package, check = CHECKS[trainer]
        print(package, version(package))
        for case, spec, layout in cases():
            try:
                name, text = launch_file(Ladder(runs=(spec,)), layout, trainer, "run")
            except InputError:
                print(f"  {case}: refused")
                continue
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder) / name).write_text(text, encoding="utf-8")
                print(f"  {case}: {check(path, spec, layout)}")
