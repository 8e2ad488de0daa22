"""What `train` is asked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from losscast import fields
from losscast.cautions import Caution
from losscast.fields import MORE, Choice, Text, Whole
from losscast.options import PathLike, Quantity
from losscast.requests import REQUIRED, Needs, Option, Request

if TYPE_CHECKING:
    from losscast.ladder.design import Design

Paths = PathLike | Sequence[PathLike] | Mapping[str, PathLike] | None
# Called before any run starts and then as they go, with cautions and each run's (name, FLOPs, share done).
Progress = Callable[[Sequence[Caution], Sequence[tuple[str, float, float]]], None]
Sbatch = Mapping[str, str | bool] | list[str] | None
VALIDATION_TOKENS = 262_144
DEVICES = ("auto", "cpu", "cuda", "mps")


@dataclass
class TrainRequest(Request):
    """Train a ladder. Run it again to resume."""

    EXAMPLE = "train ladder.toml --corpus text/ --out runs/"

    ladder: Option["Design | PathLike", "Design | PathLike"] = fields.text(
        "A ladder from `design`.", "LADDER", default=REQUIRED, kind="argument"
    )
    corpus: Option[Paths, Paths] = fields.text(
        "Text or JSON Lines: a file, a folder, or DOMAIN=PATH. Repeatable.", "PATH", kind="list"
    )
    out: Option[PathLike, PathLike] = fields.text(
        "The folder for records and runs.csv (runs).", "DIR", default="runs", homonym=True
    )
    _: KW_ONLY
    validation: Option[Paths, Paths] = fields.text(
        "Evaluate on this text, not on a part of the corpus.", "PATH", kind="list"
    )
    command: Text = fields.text("Your own trainer, with {width}, {steps}, {result} and so on.", "TEXT")
    on: Choice = fields.text("local (the default) or slurm.", "WHERE", default="local")
    slurm: Option[Sbatch, Sbatch] = fields.text(
        "An sbatch option, such as partition=gpu. Repeatable.", "KEY=VALUE", kind="list"
    )
    device: Choice = fields.choice("auto (the default), cpu, cuda or mps.", DEVICES, "auto")
    jobs: Whole = fields.count("Runs at a time (one for each core or GPU).")
    devices_per_run: Option[int, int] = fields.count(
        "GPUs or CPU processes that share each run (1).", default=1
    )
    validation_tokens: Option[Quantity, int] = fields.count(
        f"The most tokens to evaluate on ({VALIDATION_TOKENS:,}).", default=VALIDATION_TOKENS, heading=MORE
    )
    text_field: Choice = fields.text(
        "The key of the text in JSON Lines (text).", "KEY", default="text", heading=MORE
    )
    checkpoint_seconds: Option[Quantity, float] = fields.number(
        "The time between checkpoints (60).", default=60, heading=MORE
    )
    compile: Choice = fields.choice(
        "auto (the default), on or off.", ("auto", "on", "off"), "auto", heading=MORE
    )
    progress: Option[Progress | None, Progress | None] = fields.text(
        "Called with the cautions, and each run's name, FLOPs and share done.", kind="python"
    )

    RULES = (Needs("slurm", "on"),)
