"""What is doubtful about a best mixture."""

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.laws.published import TRUSTED_EPOCHS
from losscast.mixing.model import MixModel


def about_mixture(model: MixModel, best: Array, present: Array, predicted: Array) -> list[Caution]:
    swarm, found = model.swarm, []
    lowest, highest, domains = swarm.weights.min(axis=0), swarm.weights.max(axis=0), np.array(swarm.domains)
    passes = model.tokens / (np.inf if model.supply is None else model.supply)
    if (spent := best * passes > 0.999 * TRUSTED_EPOCHS).any():
        found.append(caution("supply-limit", spent=domains[spent], trusted_epochs=TRUSTED_EPOCHS))
    if (worn := present * passes > TRUSTED_EPOCHS).any():
        found.append(caution("many-epochs", most=(present * passes).max(), worn=domains[worn]))
    varied = (highest > lowest + 1e-3) & ~spent
    if (
        edge := varied
        & (((best > highest - 1e-4) & (highest < 0.99)) | ((best < lowest + 1e-4) & (lowest > 0.01)))
    ).any():
        found.append(caution("mixture-edge", edge=domains[edge]))
    if (outside := (present > highest + 0.02) | (present < lowest - 0.02)).any():
        found.append(caution("mixture-edge/baseline", outside=domains[outside]))
    misses = np.log(swarm.losses @ model.aim) - predicted
    if (wild := misses > max(10 * np.median(np.abs(misses)), 0.2)).any():
        found.append(caution("maybe-diverged", tuple(swarm.names[wild].tolist())))
    return found
