"""The trainer's speed beside a `transformers` model of the same shape, with the same optimiser and threads.

python benchmarks/throughput.py [cpu|cuda]
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from transformers import ArceeConfig, ArceeForCausalLM

from losscast.ladder.recipe import RunTemplate, Wanted
from losscast.ladder.spec import Ladder, Spec
from losscast.training.loop import TrainingLoop
from losscast.training.optimiser import Optimiser
from losscast.transformer.shape import Shape, plain_shape


def best_seconds(works: list[Callable[[], object]], device: torch.device, repeats: int) -> list[float]:
    """The median over rounds that take turns, so that a busy moment hurts all alike."""
    times = np.zeros((21, len(works)))
    for turn, index in np.ndindex(times.shape):
        start = time.perf_counter()
        for _ in range(repeats):
            works[index]()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times[turn, index] = (time.perf_counter() - start) / repeats
    return list(np.median(times[1:], axis=0))


def peer_step(spec: Spec, shape: Shape, rows: np.ndarray, device: torch.device) -> Callable[[], None]:
    # Arcee is the Llama block with our ungated squared-ReLU MLP.
    config = ArceeConfig(
        vocab_size=shape.vocab,
        hidden_size=shape.width,
        intermediate_size=shape.mlp_width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        bos_token_id=0,
        eos_token_id=0,
        use_cache=False,
        attn_implementation="sdpa",
    )
    model = ArceeForCausalLM(config).to(device).train()
    assert sum(parameter.numel() for parameter in model.parameters()) == shape.total
    optimiser = Optimiser(model, spec)

    def step() -> None:
        tokens = torch.from_numpy(rows).to(device)
        with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
            logits = model(input_ids=tokens[:, :-1]).logits
        torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten()).backward()
        optimiser.step(10)

    return step


def updates(trainer: TrainingLoop) -> list[Callable[[], None]]:
    """One step of the optimiser, with our Muon and with PyTorch's."""
    ours = trainer.optimiser
    muon = torch.optim.Muon([matrix for group in ours.groups for matrix in group])

    def step(*parts: Callable[[], object]) -> None:
        for parameter in ours.parameters:
            parameter.grad = torch.randn_like(parameter)
        for part in parts:
            part()

    return [partial(step, partial(ours.step, 10)), partial(step, muon.step, ours.adam.step)]


def main(device: torch.device) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    side, kind = (1024, torch.float32) if device.type == "cpu" else (8192, torch.bfloat16)
    square = torch.randn(side, side, dtype=kind, device=device)
    peak = 2 * side**3 / best_seconds([partial(torch.mm, square, square)], device, 2)[0]
    print(f"matrix-product peak: {peak / 1e9:.0f} GFLOP/s")
    for size in (1e5, 1e6) if device.type == "cpu" else (1.25e8,):
        (spec,) = (
            RunTemplate(Ladder(), 64 if device.type == "cpu" else 1024)
            .ladder_of([Wanted(size, 20 * size)])
            .runs
        )
        shape = plain_shape(spec.width, spec.layers, spec.heads, 256)
        rows = np.random.default_rng(0).integers(256, size=(spec.batch, spec.context + 1))
        steps = [
            partial(TrainingLoop(spec, shape, device).step, 10, rows),
            peer_step(spec, shape, rows, device),
        ]
        ours, theirs = (
            spec.batch_tokens / seconds for seconds in best_seconds(steps, device, 5 if size < 5e5 else 1)
        )
        own, library = best_seconds(updates(TrainingLoop(spec, shape, device)), device, 1)
        print(f"an update with PyTorch's Muon takes {library / own:.1f} times as long as with ours")
        share = ours * shape.flops_per_token(spec.context)["exact"] / peak
        print(
            f"{shape.total:,} parameters: {ours:,.0f} against {theirs:,.0f} tokens/s, {ours / theirs:.2f} "
            f"times, {share:.0%} of peak"
        )


if __name__ == "__main__":
    main(torch.device(sys.argv[1] if len(sys.argv) > 1 else "cpu"))
