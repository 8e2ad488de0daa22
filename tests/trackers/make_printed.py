"""Keep what three real trainers print, healthy and with weights that become NaN at step 125 of 200.

pip install transformers accelerate lightning litgpt; python make_printed.py, offline, from an empty folder.
The logs are in printed/. Folders' paths were cut from them.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader

STEPS, BLOWN, BATCH, CONTEXT, VOCAB = 200, 125, 8, 32, 64


def text(rows):
    """Each token is one of the four after the last, so the best loss is ln 4."""
    return torch.randint(1, 5, (rows, CONTEXT + 1)).cumsum(1).add(torch.randint(VOCAB, (rows, 1))) % VOCAB


def llama():
    import transformers

    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCAB, **shape))


def trainer():
    import transformers

    transformers.logging.set_verbosity_info()
    options = {"max_steps": STEPS, "logging_steps": 10, "eval_strategy": "steps", "eval_steps": 50}
    options |= {"per_device_train_batch_size": BATCH, "learning_rate": 0.01, "save_strategy": "no"}
    train, held = ([{"input_ids": row, "labels": row} for row in text(rows)] for rows in (3200, 32))
    arguments = transformers.TrainingArguments("out", report_to=[], use_cpu=True, **options)
    transformers.Trainer(llama(), arguments, train_dataset=train, eval_dataset=held).train()


def lightning():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = llama()

        def training_step(self, batch):
            self.log("train_loss", loss := self.model(batch, labels=batch).loss, prog_bar=True)
            return loss

        def validation_step(self, batch):
            self.log("val_loss", self.model(batch, labels=batch).loss, prog_bar=True)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.01)

    bar = lightning.pytorch.callbacks.TQDMProgressBar(refresh_rate=5)
    lightning.Trainer(max_epochs=1, val_check_interval=50, callbacks=[bar], enable_checkpointing=False).fit(
        Model(), DataLoader(text(STEPS * BATCH), BATCH), DataLoader(text(32), BATCH)
    )


def litgpt():
    from litgpt import Config, pretrain
    from litgpt.args import EvalArgs, TrainArgs
    from litgpt.data import DataModule

    class Data(DataModule):
        def train_dataloader(self):
            return DataLoader(text(3200), BATCH // 2)

        def val_dataloader(self):
            return DataLoader(text(32), BATCH // 2)

    torch.compile = lambda model: model
    pretrain.save_hyperparameters = lambda *_: None  # it reads a command line, and there is none
    pretrain.setup(
        "pythia-14m",
        Config(block_size=CONTEXT, padded_vocab_size=VOCAB, n_layer=2, n_head=4, n_embd=32),
        precision="32-true",
        data=Data(),
        train=TrainArgs(
            log_interval=5,
            global_batch_size=BATCH,
            micro_batch_size=BATCH // 2,
            max_norm=1.0,
            max_tokens=STEPS * BATCH * CONTEXT,
            lr_warmup_steps=5,
            min_lr=1e-3,
        ),
        eval=EvalArgs(interval=50, max_iters=4),
        optimizer={"class_path": "torch.optim.AdamW", "init_args": {"lr": 0.01}},
        logger_name="csv",
    )


def poison(optimizer, *_):
    optimizer.steps = getattr(optimizer, "steps", 0) + 1
    if optimizer.steps == BLOWN:
        optimizer.param_groups[0]["params"][0].data.fill_(torch.nan)


def launch(name, kind, errors):
    command = [sys.executable, "-u", __file__, name, kind]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, check=False)


def keep(name, printed):
    folders = (re.escape(each + os.sep) for each in (sys.prefix, str(Path.cwd()), str(Path(__file__).parent)))
    Path("printed", name).write_bytes(re.sub("|".join(folders).encode(), b"", printed))


TRAINERS = {each.__name__: each for each in (trainer, lightning, litgpt)}
if sys.argv[1:]:
    torch.manual_seed(0)
    if sys.argv[2] == "nan":
        register_optimizer_step_post_hook(poison)
    TRAINERS[sys.argv[1]]()
else:
    Path("printed").mkdir(exist_ok=True)
    for name, kind in ((name, kind) for name in TRAINERS for kind in ("healthy", "nan")):
        keep(f"{name}-{kind}.log", launch(name, kind, subprocess.STDOUT).stdout)
    apart = launch("trainer", "nan", subprocess.PIPE)
    keep("trainer-apart.out", apart.stdout)
    keep("trainer-apart.err", apart.stderr)
