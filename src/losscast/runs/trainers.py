"""What each trainer calls things, as read from its source. Other tables go by their headers' words."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Trainer:
    """Patterns match a whole header, or what follows a config's last dot."""

    name: str
    marks: tuple[str, ...]  # headers that are all present in its logs
    keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by role, the best first
    traps: str = "$^"  # headers that look like a role and are not it
    per_replica: tuple[str, ...] = ()  # what multiplies its batch size into the whole batch
    steady_batch: bool = False  # whether its batch is its tokens over its steps
    speed: tuple[str, ...] = ()  # tokens a second and seconds a step, for when it logs no batch
    tokens_advice: str = "give `--batch-tokens`"

    def headers_for(self, role: str, headers: Iterable[str]) -> list[str]:
        found = (matching(pattern, headers) for pattern in self.keys.get(role, ()))
        return next(filter(None, found), [])


def matching(pattern: str, headers: Iterable[str]) -> list[str]:
    fits = re.compile(rf"(?:.*\.)?(?:{pattern})", re.IGNORECASE).fullmatch
    return [header for header in headers if fits(header)]


TRAINERS = (
    Trainer(
        "torchtitan",
        ("loss_metrics/global_avg_loss",),
        {
            "loss": ("validation_metrics/loss", "loss_metrics/global_avg_loss"),
            "tokens": ("n_?tokens_seen",),
            "steps": (r"training\.steps",),
            "batch_size": ("global_batch_size",),
            "batch_tokens": ("num_tokens_per_train_step",),
            "rate": (r"lr/\w+(/0)?",),
        },
        r"loss_metrics/global_max_loss|tflops|training\.(local_)?batch_size",
    ),
    Trainer(
        "Megatron-LM",
        ("(.*/)?lm loss( validation)?",),
        {
            "loss": ("(.*/)?lm loss validation", "(.*/)?lm loss"),
            "tokens": ("tokens vs steps",),
            "samples": ("samples vs steps",),
            "steps": ("train_iters",),
            "batch_size": ("global_batch_size", "(.*/)?batch-size"),
            "context": ("seq_length",),
            "rate": ("(.*/)?learning-rate",),
        },
        r"(?!(samples|tokens) vs steps).* vs (samples|tokens)|.*loss-scale|params-norm|"
        r".*balancing_loss|.* ppl",
    ),
    Trainer(
        "OLMo-core",
        ("train/CE loss|throughput/total tokens|eval/lm/.*/CE loss",),
        {
            "loss": ("eval/lm/.*/CE loss", "train/CE loss"),
            "tokens": ("throughput/total tokens",),
            "flops": ("throughput/total petaflops",),
            "batch_tokens": ("global_batch_size",),
            "rate": (r"optim/LR \(group 0\)",),
        },
        r".*\(CE loss.*\)|.*microbatch_size",
    ),
    Trainer(
        "OLMo",
        ("(train|eval/.*)/CrossEntropyLoss",),
        {
            "loss": ("eval/(?!downstream).*/CrossEntropyLoss", "train/CrossEntropyLoss"),
            "tokens": ("throughput/total_tokens",),
            "flops": ("throughput/total_training_Gflops",),
            "batch_size": ("global_train_batch_size",),
            "context": ("max_sequence_length",),
            "rate": ("optim/learning_rate_group0",),
        },
        "throughput/total_training_log_Gflops|train/ZLoss|device_train_.*",
    ),
    Trainer(
        "Levanter",
        ("throughput/total_gflops|run_progress",),
        {
            "loss": ("eval/loss", "eval/macro_loss"),
            "tokens": ("throughput/total_tokens",),
            "flops": ("throughput/total_gflops",),
            "steps": ("num_train_steps",),
            "batch_size": (r"trainer\.train_batch_size",),
            "context": ("train_seq_len", "(max_)?seq_len"),
            "rate": ("optim/learning_rate",),
        },
        "dataset/total_tokens",
    ),
    Trainer(
        "Composer",
        ("loss/train/total|metrics/eval/.*LanguageCrossEntropy",),
        {
            "loss": (
                "metrics/eval/LanguageCrossEntropy",
                "metrics/eval/.*/LanguageCrossEntropy",
                "loss/train/total",
            ),
            "tokens": ("time/token",),
            "step": ("time/batch",),
            "batch_size": ("global_train_batch_size",),
            "rate": ("lr-.*/group0",),
        },
        "time/(?!token$|batch$).*|hparams/.*|n_trainable_params|.*device_train_.*",
    ),
    Trainer(
        "litgpt",
        ("tokens", "total_tokens", "iter|iter_time|lengths"),
        {
            "loss": ("val_loss",),
            "tokens": ("total_tokens",),
            "planned_tokens": ("max_tokens",),
            "rate": ("learning_rate",),
        },
        # Its tokens are one device's, and on disk its step counts micro-batches.
        "tokens|lengths|iter|(global|micro)_batch_size",
    ),
    Trainer(
        "nanotron",
        ("lm_loss", "iteration_step|consumed_tokens"),
        {
            "loss": ("lm_loss",),
            "tokens": ("consumed_tokens",),
            "step": ("iteration_step",),
            "steps": ("train_steps",),
            "batch_size": (r"tokens\.micro_batch_size",),
            "context": (r"tokens\.sequence_length",),
        },
        "global_batch_size|dataloader/.*|(num_)?training_steps",
        per_replica=("batch_accumulation_per_replica", r"(?<!lighteval\.)parallelism\.dp"),
        steady_batch=True,  # its global_batch_size is in sequences in some releases, and in tokens in others
    ),
    Trainer(
        "nanochat",
        ("val/bpb|train/lrm", "total_training_flops"),
        {
            "loss": ("val/bpb",),
            "flops": ("total_training_flops",),
            "step": ("step",),
            "steps": ("num_iterations",),
            "batch_tokens": ("total_batch_size",),
            "rate": ("train/lrm",),
        },
        "device_batch_size|target_flops|eval_tokens",
        speed=("train/tok_per_sec", "train/dt"),
    ),
    Trainer(
        "Hugging Face Trainer",
        ("train/global_step|(train/)?total_flos|(train/)?num_input_tokens_seen",),
        {
            "loss": ("eval[/_]loss", "eval[/_].*_loss", "train/loss|loss"),
            "tokens": ("(train/)?num_input_tokens_seen",),
            "flops": ("(train/)?total_flos",),
            "params": ("model/num_parameters",),
            "step": ("train/global_step",),
            "steps": ("max_steps",),
            "rate": ("train/learning_rate",),
        },
        # train_loss is the whole run's mean, and train_batch_size does not count the processes.
        "(train/)?train_loss|train_batch_size|num_train_epochs",
        tokens_advice="give `--batch-tokens` (batch x accumulation x processes x length), or train with "
        "include_num_input_tokens_seen",
    ),
    Trainer(
        "Lightning",
        ("trainer/global_step|epoch", "trainer/global_step|step"),
        {"rate": ("lr-[^/]*(/pg1)?",)},
        "(train/)?lengths",
    ),
)


def recognise(headers: list[str]) -> Trainer | None:
    return next((each for each in TRAINERS if all(matching(mark, headers) for mark in each.marks)), None)
