"""A planned size and token count as one run that can be launched, and its files."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from losscast import files
from losscast.cautions import Caution, caution
from losscast.errors import DataError, InputError
from losscast.files import PathLike
from losscast.hardware.memory import NODE, SPLITTING, Layout, tensor_sizes
from losscast.ladder.measured import UNMEASURED, Measured, Settings
from losscast.ladder.recipe import (
    COOLDOWN,
    FASTEST_RATE,
    FEWEST_STEPS,
    LONGEST_WARMUP,
    RunTemplate,
    Wanted,
    unlike_count,
)
from losscast.ladder.spec import Ladder, Spec
from losscast.ladder.storage import save_run
from losscast.ladder.target import blank_ladder
from losscast.laws.schedules import USUAL_FLOOR
from losscast.lazy import lazy
from losscast.transformer.config import Config, shape_of
from losscast.transformer.flops import SIX_ND, FlopCounter
from losscast.transformer.scaling import Architecture, trainable
from losscast.units import human

_trainers = lazy("losscast.ladder.trainers")
_SPLIT_FROM = 1e9  # parameters; a smaller model trains whole on each device
_STAGES, _MANY_STAGES, _DEEP = 4, 8, 3e10  # of a pipeline, and the size from which it may take many
_CLOSE = 0.1  # of the size: the valley is so flat that such a miss costs under 1% more compute
_ITS_OWN = 0.05  # of the size, within which a model that was chosen is the config itself
_BATCH_MOVED, _BATCH_KEPT = 1.5, math.log(1.35)


def _scaled(like: Architecture, params: float, caps: tuple[float, ...], *, chosen: bool) -> Config:
    sizes = (like.shape.params(like.embeddings), like.shape.active)
    if chosen and any(abs(each / params - 1) < _ITS_OWN for each in sizes):
        return like.config
    scaled = like.closest(params, *caps)
    if (total := max(params, shape_of(scaled).total)) < _SPLIT_FROM:
        return scaled
    stages = _STAGES if total < _DEEP else _MANY_STAGES
    return replace(like, head_multiple=NODE, layer_multiple=stages).closest(params, *caps)


def _batch(wanted: float, devices: int, tensors: Sequence[int]) -> int:
    """In sequences, shared evenly. Chips are grouped only as far as keeping the batch needs."""
    batches = [max(round(wanted * each / devices), 1) * devices // each for each in tensors]
    return next((each for each in batches if abs(math.log(each / wanted)) < _BATCH_KEPT), batches[-1])


def _with_recipe(spec: Spec, settings: Settings, kind: str, tokens: float, batch: int) -> Spec:
    if not (steps := int(tokens // (batch * spec.context))):
        raise InputError(
            f"The run's {human(tokens)} tokens are less than one batch of {batch:,} sequences. "
            "Give fewer `--gpus`, or a shorter `--context`."
        )
    warmup = settings.warmup if settings.warmup is not None else min(steps // 10, LONGEST_WARMUP)
    decay = settings.decay if settings.decay and settings.decay <= 1 else COOLDOWN
    # A warm-up of 0 would mean a tenth of the run, which is not a whole number of steps.
    warmup = min(max(round(warmup * steps if warmup < 1 else min(warmup, steps / 2)), 1), steps - 1)
    floor = (
        settings.floor if settings.floor is not None and settings.floor < 1 else USUAL_FLOOR.get(kind, 0.0)
    )
    decays = spec.weight_decay if settings.weight_decay is None else settings.weight_decay
    return replace(
        spec,
        batch=batch,
        steps=steps,
        optimizer=settings.optimizer,
        lr=float(f"{settings.lr or spec.lr:.3g}"),
        adam_lr=float(f"{settings.adam_lr:.3g}"),
        weight_decay=float(f"{decays:.3g}"),
        beta1=round(settings.betas[0] or spec.beta1, 4),
        beta2=round(settings.betas[1] or spec.beta2, 4),
        eps=float(f"{settings.eps or spec.eps:.2g}"),
        clip=spec.clip if settings.clip is None else max(float(f"{settings.clip:.2g}"), 0.0),
        schedule=kind,
        floor=0.0 if kind == "constant" else float(f"{floor:.3g}"),
        warmup=warmup,
        decay=min(max(round(decay * steps), 1), steps - warmup) if kind == "wsd" else 0,
    )


def launchable(
    config: Config,
    params: float,
    tokens: float,
    measured: Measured = UNMEASURED,
    *,
    embeddings: str,
    devices: int,
    context: int | None = None,
    weights: Mapping[str, float] | None = None,
    meter: FlopCounter | None = None,
    caps: tuple[float, ...] = (),  # on the active and the total size
    chosen: tuple[bool, bool] = (False, False),  # whether the user fixed its size, and its tokens
    trainer: PathLike | None = None,
) -> tuple[Ladder, list[Caution]]:
    """A ladder of one run of this architecture. By `meter`, it costs no more than the run asked for."""
    like, meter, context = (
        Architecture(trainable(config), embeddings),
        meter or SIX_ND,
        context or measured.context,
    )
    scaled = dict(_scaled(like, params, caps, chosen=chosen[0]))
    scaled |= {"initializer_range": measured.init_std} if measured.init_std else {}
    shape, blank = shape_of(scaled), blank_ladder(None, None, scaled, embeddings, None)
    size = float(shape.params(embeddings))
    if not chosen[1]:
        tokens = min(tokens, float(meter.tokens(meter.flops(params, tokens), size)))

    settings = measured.settings(size, tokens, shape.params, FASTEST_RATE)
    recipe = RunTemplate(blank, context, None, like, devices, optimizer="adamw")
    spec = recipe.spec(
        Wanted(size, tokens, weights=dict(weights or {})), shape, scaled, recipe.context_at(shape)
    )
    tensors = tensor_sizes(shape, devices) if trainer == SPLITTING else [1]
    batch = _batch(settings.batch_tokens / spec.context, devices, tensors)
    spec = _with_recipe(spec, settings, measured.kind or "linear", tokens, batch)
    ladder = replace(blank, runs=(spec,))
    cautions = [*settings.cautions, *unlike_count(scaled, ladder, context)]
    if abs(size / params - 1) > _CLOSE:
        cautions.append(caution("rounded-size", params=size, wanted=params))
    if spec.steps < FEWEST_STEPS:
        cautions.append(caution("few-steps", steps=FEWEST_STEPS))
    if spec.batch_tokens > _BATCH_MOVED * settings.batch_tokens:
        most = max(round(settings.batch_tokens / spec.context), 1) * tensors[-1]
        raised = {"batch": spec.batch_tokens, "wanted": settings.batch_tokens, "chips": most}
        cautions.append(caution("batch-raised" if trainer == SPLITTING else "batch-raised/unsplit", **raised))
    assumed = {
        "weight decay": settings.weight_decay,
        "warm-up": settings.warmup,
        "betas": settings.betas[1],
        "schedule": measured.schedule,
    }
    if measured.trials and (names := [name for name, each in assumed.items() if each is None]):
        cautions.append(caution("assumed-recipe", names=names))
    if measured.kind == "cosine" and settings.floor is None:
        cautions.append(caution("assumed-schedule", what="ends at a tenth of its peak"))
    if measured.kind == "wsd" and (shape_of_decay := measured.course.cooldown_shape):
        cautions.append(caution("cooldown-shape", shape=shape_of_decay))
    if measured.kind == "wsd" and settings.decay is None:
        cautions.append(caution("assumed-schedule", what=f"cools down over its last {COOLDOWN:.0%}"))
    return ladder, cautions


def left_to_set(cautions: Iterable[Caution]) -> tuple[str, ...]:
    return tuple(each.message for each in cautions if each.code in ("set-by-hand", "cooldown-shape"))


@dataclass(frozen=True)
class Launch:
    ladder: Ladder
    layout: Layout | None  # None if nothing says how many chips there are
    refusal: str = ""  # why it cannot be launched
    by_hand: tuple[str, ...] = ()  # what the runs had that a plan does not hold
    trainer: PathLike | None = None  # the one that it was planned for

    def save(self, path: PathLike, trainer: PathLike | None = None) -> list[Path]:
        """Gives the files beside `path`, its config first. A refusal comes before any is written."""
        trainer = trainer or self.trainer
        if self.refusal:
            raise DataError(f"No run was written. {self.refusal}")
        if trainer is None:
            return [self._save_run(path)]
        if self.layout is None:
            raise InputError("A launch file needs the number of chips. Give `--gpus`.")
        if not self.layout.fits:
            fewest = max(self.layout.fewest_devices, self.layout.fewest_to_split * (trainer == SPLITTING))
            raise DataError(
                f"Training does not fit in the memory of {self.layout.devices:,} chips, so nothing was "
                f"written. Give `--gpus {fewest}`."
            )
        name, text = _trainers.launch_file(self.ladder, self.layout, trainer, Path(path).stem, self.by_hand)
        beside = Path(path).with_name(name)
        if not (beside.is_file() and beside.read_bytes() == text.encode()):
            files.check_replaceable(beside)
            config = self._save_run(path)
            files.publish(beside, text)
            return [config, beside]
        return [self._save_run(path), beside]

    def _save_run(self, path: PathLike) -> Path:
        """An earlier plan's launch file would start that run, so it goes unless it was edited."""
        path = Path(path)
        earlier = path.is_file() and path.read_bytes().partition(b"[[run]]")[2]
        config = save_run(self.ladder, path)
        if earlier and earlier != path.read_bytes().partition(b"[[run]]")[2]:
            for stale in (
                path.with_name(f"{path.stem}.{each.stem}") for each in _trainers.TEMPLATES.values()
            ):
                with suppress(InputError):
                    files.check_replaceable(stale)
                    stale.unlink(missing_ok=True)
        return config
