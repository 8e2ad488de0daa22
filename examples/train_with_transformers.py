"""One run of a ladder with the Hugging Face Trainer, on any number of processes and machines.

docs/training.md has the command. The text is read as bytes: put your own dataset in `Windows`.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers

parser = argparse.ArgumentParser()
for name in ("config", "corpus", "folder", "result", "save-at", "branch-from"):
    parser.add_argument(f"--{name}", default="")
for name in ("context", "batch", "steps", "warmup", "decay"):
    parser.add_argument(f"--{name}", type=int, required=True)
for name in ("lr", "weight-decay"):
    parser.add_argument(f"--{name}", type=float, required=True)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--micro-tokens", type=int, default=8192, help="the most tokens on a device at once")
parser.add_argument("--checkpoint-seconds", type=float, default=600)
run = parser.parse_args()


class Windows(torch.utils.data.Dataset):
    def __init__(self, tokens: np.ndarray, multiple: int = 1) -> None:
        rows = len(tokens) // run.context // multiple * multiple
        self.rows = tokens[: rows * run.context].reshape(rows, run.context)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return dict.fromkeys(("input_ids", "labels"), torch.tensor(self.rows[index], dtype=torch.long))


def checkpoints() -> list[Path]:
    """Oldest first. The Trainer writes its state last, so one without it was cut short."""
    whole = [path.parent for path in Path(run.folder).glob("checkpoint-*/trainer_state.json")]
    return sorted(whole, key=lambda path: int(path.name.partition("-")[2]))


class Checkpoints(transformers.TrainerCallback):
    """Saves where a branch leaves, every so often, and on SIGTERM, after which it stops."""

    def __init__(self) -> None:
        self.saved, self.signalled, self.kept = time.monotonic(), False, run.save_at.split(",")
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "signalled", True))

    def on_step_end(self, args, state, control, **_):
        due = time.monotonic() - self.saved > run.checkpoint_seconds
        votes = torch.tensor([self.signalled, due], dtype=torch.int32, device=args.device)
        if torch.distributed.is_initialized():  # every rank must save and stop at the same step
            torch.distributed.all_reduce(votes)
        stop, due = map(bool, votes.tolist())
        control.should_save |= stop or due or str(state.global_step) in self.kept
        control.should_training_stop |= stop

    def on_save(self, args, state, control, **_):
        self.saved = time.monotonic()
        for path in checkpoints()[:-1] if state.is_world_process_zero else []:
            if path.name.partition("-")[2] not in self.kept:
                shutil.rmtree(path)


settings = transformers.TrainingArguments(
    run.folder,
    max_steps=run.steps,
    learning_rate=run.lr,
    weight_decay=run.weight_decay,
    adam_beta2=0.95,
    warmup_steps=run.warmup,
    lr_scheduler_type="warmup_stable_decay",  # with no stable part, this is the linear schedule
    lr_scheduler_kwargs={"num_decay_steps": run.decay, "decay_type": "linear"},
    eval_strategy="steps",
    eval_steps=max(run.steps // 10, 1),
    per_device_eval_batch_size=1,
    save_steps=run.steps,
    seed=run.seed,
    use_cpu=not torch.cuda.is_available(),
    bf16=torch.cuda.is_available(),
    ddp_backend="gloo" if "RANK" in os.environ and not torch.cuda.is_available() else None,
    disable_tqdm=True,
    report_to=[],
)
if run.batch % settings.world_size:
    raise SystemExit(f"The batch of {run.batch} does not divide: give `design` --gpus {settings.world_size}.")
share = run.batch // settings.world_size
micro = max(rows for rows in range(1, max(run.micro_tokens // run.context, 1) + 1) if share % rows == 0)
settings.per_device_train_batch_size, settings.gradient_accumulation_steps = micro, share // micro

text = np.memmap(run.corpus, dtype=np.uint8, mode="r")
held_out = min(len(text) // 20, 1 << 18)
transformers.set_seed(run.seed)
config = transformers.AutoConfig.for_model(**json.loads(Path(run.config).read_text()))
if getattr(config, "num_experts_per_tok", None):
    raise SystemExit("This recipe does not balance experts. Leave out --command, or add your own balancing.")
if len(text) - held_out < run.batch * run.context:
    raise SystemExit("The corpus is smaller than one batch. Add text.")
trainer = transformers.Trainer(
    transformers.AutoModelForCausalLM.from_config(config),
    settings,
    train_dataset=Windows(text[:-held_out], run.batch),
    eval_dataset=Windows(text[-held_out:]),
    callbacks=[Checkpoints()],
)
# A run that was pre-empted goes on from its own checkpoint, and a new branch from its trunk's.
trainer.train(str(checkpoints()[-1]) if checkpoints() else run.branch_from or None)
finished = trainer.state.global_step >= run.steps
loss = trainer.evaluate()["eval_loss"] if finished else None
if finished and trainer.is_world_process_zero():
    losses = {row["step"]: row["eval_loss"] for row in trainer.state.log_history if "eval_loss" in row}
    curve = [(step * run.batch * run.context, value) for step, value in losses.items()]
    Path(run.result).write_text(json.dumps({"loss": loss, "curve": curve}))
status = 0 if finished else 128 + signal.SIGTERM
if torch.distributed.is_initialized():
    # A rank that tears down while the group's threads are busy can abort, and fail a finished run.
    torch.distributed.barrier()
    sys.stdout.flush()
    os._exit(status)
raise SystemExit(status)
