"""A planned size and token count as one run that can be launched."""

from collections.abc import Mapping
from dataclasses import replace

from losscast.cautions import Caution, caution
from losscast.errors import InputError
from losscast.fields import SettingsSource
from losscast.ladder.recipe import FEWEST_STEPS, USUAL_LAW, RunTemplate, Wanted, unlike_count
from losscast.ladder.spec import Ladder
from losscast.ladder.target import blank_ladder
from losscast.transformer.config import Config, shape_of
from losscast.transformer.flops import SIX_ND, FlopCounter
from losscast.transformer.scaling import Architecture, trainable
from losscast.tuning.tune import settings_of
from losscast.units import human

_NODE = 8  # devices, over which tensor parallelism splits the heads
_SPLIT_FROM = 1e9  # parameters; a smaller model trains whole on each device
_CLOSE = 0.1  # of the size: the valley is so flat that such a miss costs under 1% more compute


def launchable(
    config: Config,
    params: float,
    tokens: float,
    *,
    embeddings: str,
    devices: int,
    context: int | None = None,
    settings: SettingsSource | None = None,
    weights: Mapping[str, float] | None = None,
    meter: FlopCounter | None = None,
    caps: tuple[float, ...] = (),  # on the active and the total size
) -> tuple[Ladder, list[Caution]]:
    """A ladder of one run of this architecture. By `meter`, it costs no more than the run asked for."""
    like, meter = Architecture(trainable(config), embeddings), meter or SIX_ND
    scaled = like.closest(params, *caps)
    if max(params, shape_of(scaled).total) >= _SPLIT_FROM:
        scaled = replace(like, head_multiple=_NODE).closest(params, *caps)
    shape, blank = shape_of(scaled), blank_ladder(None, None, scaled, embeddings, None)
    size = float(shape.params(embeddings))
    affordable = min(tokens, float(meter.tokens(meter.flops(params, tokens), size)))

    tuned = settings_of(USUAL_LAW if settings is None else settings, affordable, shape.params, size)
    recipe = RunTemplate(blank, context, tuned, like, devices, optimizer="adamw")
    wanted = Wanted(size, affordable, weights=dict(weights or {}))
    spec = recipe.spec(wanted, shape, scaled, recipe.context_at(shape))
    if not (steps := int(affordable // spec.batch_tokens)):
        raise InputError(
            f"The run's {human(affordable)} tokens are less than one batch of {spec.batch:,} sequences. "
            "Give fewer `--gpus`, or a shorter `--context`."
        )
    # A warm-up of 0 would mean a tenth of the run, which is not a whole number of steps.
    ladder = replace(blank, runs=(replace(spec, steps=steps, warmup=min(spec.warmup or 1, steps - 1)),))
    cautions = [*tuned.cautions, *unlike_count(scaled, ladder, context)]
    if abs(size / params - 1) > _CLOSE:
        cautions.append(caution("rounded-size", params=size, wanted=params))
    if steps < FEWEST_STEPS:
        cautions.append(caution("few-steps", steps=FEWEST_STEPS))
    return ladder, cautions
