"""The Trainer's launch file and the callback, on one real GPU.

python benchmarks/on_gpu.py [memory] [callback]

memory    two steps from each model's file, in an H100's memory. A peak of inf means that it ran out
callback  fp16's real overflows, and weights that go NaN, plain and under FSDP
"""

import gc
import math
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from launch_files import SIZES, SPEC

from losscast.hardware.chips import chip_named
from losscast.hardware.memory import layout_of
from losscast.huggingface import WatchCallback
from losscast.ladder.spec import Ladder
from losscast.ladder.trainers import launch_file
from losscast.transformer.config import shape_of


def model(family: str, width: int, layers: int, heads: tuple[int, int], mlp: int, vocab: int, **more: Any):
    sizes = dict(zip(SIZES, (width, mlp, layers, *heads, vocab), strict=True))
    return {"model_type": family, "tie_word_embeddings": True, **sizes, **more}


_FINE_EXPERTS = {"num_experts": 64, "num_experts_per_tok": 8, "moe_intermediate_size": 384, "head_dim": 128}
# Mostly the shapes of published models.
MODELS = [
    (model("llama", 576, 30, (9, 3), 1536, 49152), (2048,)),
    (model("qwen2", 896, 24, (14, 2), 4864, 151936), (4096,)),
    (model("llama", 2048, 16, (32, 8), 8192, 128256), (2048, 16384, 32768)),
    (model("qwen3", 2048, 28, (16, 8), 6144, 151936, head_dim=128), (4096, 8192)),
    (model("llama", 2560, 32, (20, 20), 6912, 32000), (4096,)),
    (model("llama", 3072, 28, (24, 8), 8192, 128256), (2048, 4096, 8192)),
    (model("qwen3", 2560, 36, (32, 8), 9728, 151936, head_dim=128), (2048, 4096)),
    (model("llama", 3072, 40, (24, 8), 8192, 128256), (2048,)),
    (model("llama", 3072, 46, (24, 8), 8192, 128256), (2048,)),
    (model("mixtral", 1024, 16, (16, 4), 3584, 32000, num_local_experts=8, num_experts_per_tok=2), (4096,)),
    (model("qwen3_moe", 1024, 24, (16, 4), 3072, 151936, **_FINE_EXPERTS), (4096, 16384)),
    (model("gemma2", 2304, 26, (8, 4), 9216, 256000, head_dim=256), (1024, 4096)),
    (model("gemma3_text", 1152, 26, (4, 1), 6912, 262144, head_dim=256), (2048, 8192)),
    (model("phi3", 3072, 32, (32, 32), 8192, 32064, tie_word_embeddings=False), (4096,)),
    (model("olmo2", 2048, 16, (16, 16), 8192, 100352, tie_word_embeddings=False), (4096, 8192)),
    (model("llama", 2048, 22, (32, 4), 5632, 32000, tie_word_embeddings=False), (2048, 16384)),
]


def trainer_of(config: dict, arguments: Any, rows: torch.Tensor) -> Any:
    with torch.device("cuda"):
        built = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config))
    made = transformers.Trainer(built, arguments, train_dataset=[{"input_ids": r, "labels": r} for r in rows])
    made.remove_callback(transformers.PrinterCallback)
    return made


def peak_bytes(config: dict, context: int, text: str, folder: Path) -> float:
    (path := folder / "run.yaml").write_text(text.replace("bf16: false", "bf16: true"))
    (given,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_yaml_file(str(path))
    quiet = {"output_dir": str(folder), "save_strategy": "no", "disable_tqdm": True, "log_level": "error"}
    arguments = replace(given, max_steps=2, gradient_accumulation_steps=2, report_to=[], **quiet)
    rows = torch.randint(config["vocab_size"], (4 * arguments.per_device_train_batch_size, context))
    torch.cuda.reset_peak_memory_stats()
    try:
        trainer_of(config, arguments, rows).train()
    except torch.OutOfMemoryError:
        return math.inf
    return torch.cuda.max_memory_allocated()


def memory(folder: Path) -> None:
    room = chip_named("h100", "gpu").memory_bytes
    free = 0.98 * room  # what an H100 has once CUDA has started
    torch.cuda.set_per_process_memory_fraction(free / torch.cuda.get_device_properties(0).total_memory)
    print("parameters context fits micro_batch recompute peak_GB")
    for config, contexts in MODELS:
        for context in contexts:
            shape = shape_of(config)
            layout = layout_of(shape, context, 1, room)
            spec = replace(SPEC, config=config, context=context, batch=720720)
            _, text = launch_file(Ladder(runs=(spec,)), layout, "transformers", "run")
            peak = peak_bytes(config, context, text, folder)
            gc.collect()
            torch.cuda.empty_cache()
            row = f"{shape.total / 1e9:.2f}B", context, layout.fits, layout.micro_batch, layout.recompute
            print(*row, f"{peak / 1e9:.1f}", flush=True)


class Spoiler(transformers.TrainerCallback):
    def on_optimizer_step(self, args, state, control, model, **_):
        if state.global_step == 72:
            next(model.parameters()).data.fill_(math.nan)


def callback(folder: Path) -> None:
    config = model("llama", 256, 4, (4, 4), 704, 500)
    rows = (torch.randint(500, (4096, 1)) + torch.randint(3, (4096, 128)).cumsum(1)) % 500
    sharded = {"bf16": True, "fsdp": True} if "RANK" in os.environ else {"bf16": True}
    for index, (options, spoilt) in enumerate([({"fp16": True}, False), (sharded, False), (sharded, True)]):
        usual = {"max_steps": 200, "logging_steps": 1, "save_steps": 25, "save_total_limit": 1}
        arguments = transformers.TrainingArguments(
            out := folder / str(index), learning_rate=1e-3, disable_tqdm=True, **usual, **options
        )
        trainer = trainer_of(config, arguments, rows)
        if scaler := trainer.accelerator.scaler:
            scaler._init_scale = 2.0**30  # so that the first steps overflow
        if spoilt:
            trainer.add_callback(Spoiler())
        watching = WatchCallback(stop_on_divergence=True).attach(trainer)
        trainer.train()
        skipped = sum(not math.isfinite(row.get("grad_norm", 0)) for row in trainer.state.log_history)
        kept = [each.name for each in out.glob("checkpoint-*")]
        print(options, "spoilt at 73" * spoilt, f"{skipped} gradients not finite:", end=" ")
        print(f"{watching.latest.status} at step {trainer.state.global_step}, kept {kept}", flush=True)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "transformers", transformers.__version__)
    for name in sys.argv[1:] or ("memory", "callback"):
        with tempfile.TemporaryDirectory() as folder:
            {"memory": memory, "callback": callback}[name](Path(folder))
