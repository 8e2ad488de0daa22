"""Have the real libraries write the logs in this folder. Run once, offline, from an empty folder.

pip install torch transformers accelerate lightning mlflow tensorboard; python make.py
"""

import json
import os
import shutil
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import lightning
import mlflow
import torch
import transformers
from torch.utils.tensorboard import SummaryWriter

SIZES = {"small": 10**7, "medium": 10**8, "large": 10**9}
SHAPE = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def loss_at(params, step):
    return 2 + 100 / params**0.3 + 1 / step


def tensorboard_logs():
    for name, params in SIZES.items():
        with SummaryWriter(f"tensorboard/{name}") as writer:
            for step in range(1, 5):
                writer.add_scalar("train/loss", 9.0, step)
                writer.add_scalar("val/loss", loss_at(params, step), step, new_style=name == "large")
                writer.add_scalar("tokens", 5 * params * step, step)
        folder = Path("tensorboard", name)
        next(folder.iterdir()).rename(folder / "events.out.tfevents.0")
        (folder / "config.json").write_text(json.dumps({"n_params": params}))


def mlflow_table():
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    experiment = mlflow.create_experiment("ladder", artifact_location="s3://artifacts")
    for name, params in SIZES.items():
        with mlflow.start_run(experiment_id=experiment, run_name=name):
            mlflow.log_params({"n_params": params, "lr": 0.001, "tokens": 20 * params})
            mlflow.log_metrics({"val_loss": loss_at(params, 4), "train_loss": 9.0})
    table = mlflow.search_runs([experiment])
    table.drop(columns=table.filter(regex="mlflow.(user|source)").columns).to_csv("mlflow.csv", index=False)


class Logged(lightning.LightningModule):
    def __init__(self, n_params, batch_tokens):
        super().__init__()
        self.save_hyperparameters()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def training_step(self, batch):
        self.log("train_loss", 9.0)
        return self.weight.sum()

    def validation_step(self, batch):
        self.log("val_loss", loss_at(self.hparams.n_params, self.global_step))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def lightning_logs():
    rows = torch.utils.data.DataLoader(torch.ones(2))
    for params in SIZES.values():
        logger = lightning.pytorch.loggers.CSVLogger(".", "lightning")
        trainer = lightning.Trainer(
            max_steps=4,
            logger=logger,
            log_every_n_steps=1,
            enable_checkpointing=False,
            num_sanity_val_steps=0,
        )
        trainer.fit(Logged(params, 5 * params), rows, rows)


class Stop(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_training_stop |= state.global_step == 4


def hugging_face_logs():
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(96, (16, 16))]
    for name, width, counted in (("counted", 32, True), ("uncounted", 64, False), ("stopped", 48, False)):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**{**SHAPE, "hidden_size": width}))
        arguments = transformers.TrainingArguments(
            f"scratch/{name}",
            max_steps=8,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            eval_strategy="steps",
            eval_steps=4,
            save_steps=4,
            logging_steps=4,
            include_num_input_tokens_seen=counted,
            report_to=[],
        )
        transformers.Trainer(
            model,
            arguments,
            train_dataset=rows,
            eval_dataset=rows,
            callbacks=(([Stop()]) if (name == "stopped") else []),
        ).train()
        shutil.copytree(
            f"scratch/{name}",
            f"hugging_face/{name}",
            ignore=shutil.ignore_patterns("*.pt*", "*.bin", "*.safetensors", "generation*"),
        )


if __name__ == "__main__":
    for write in (tensorboard_logs, mlflow_table, lightning_logs, hugging_face_logs):
        write()
