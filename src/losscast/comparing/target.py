"""The run that the advice is for, if the user named one."""

from dataclasses import dataclass

import numpy as np

from losscast.arrays import Array
from losscast.cautions import Caution, caution
from losscast.comparing.batch import Batch
from losscast.comparing.paired import PairedComparison
from losscast.comparing.request import CompareRequest
from losscast.comparing.slopes import LossSlope, Slope
from losscast.errors import DataError
from losscast.forecasting.repeats import many_epochs
from losscast.forecasting.space import Points
from losscast.forecasting.targets import at_ratio, completed, read_targets
from losscast.hardware.machine import Hardware, hardware_of


@dataclass(frozen=True)
class Target:
    where: dict[str, Array]
    hardware: Hardware
    batch: Batch
    unique_tokens: float | None

    @classmethod
    def of(cls, request: CompareRequest, batch: Batch) -> "Target | None":
        """Completed from the baseline's runs, as `forecast` would."""
        if not (request.params or request.tokens or request.flops):
            return None
        given = read_targets(params=request.params, tokens=request.tokens, flops=request.flops)
        recipes = (batch.recipes[batch.baseline], *batch.recipes.values())
        if (known := next((each for each in recipes if each.seeds), None)) is None:
            raise DataError("No run has a result, so nothing can be said of a target. Wait for one.")
        slope = batch.slope_of(known.name)
        if len(given) > 1:
            where = completed(given, slope.meter)
        elif isinstance(slope, LossSlope) and slope.study.space.only_size and "params" not in given:
            where = slope.study.resolve(given)[0]
        else:
            where = at_ratio(
                given, float(np.median(np.exp(known.layout.place(known.seeds).ratio))), slope.meter
            )
        return cls(where, hardware_of(request), batch, request.unique_tokens)

    def point(self, paired: PairedComparison) -> Points:
        if isinstance(paired.slope, LossSlope) and paired.parent.layout.on_line:
            return paired.slope.study.space.place(self.where)
        return paired.slope.at_equal_compute(Points.of(self.where["params"], self.where["tokens"]))

    def repeats(self, slope: Slope, paired: PairedComparison) -> float:
        """What repeating a limited supply adds to a recipe's log loss, as `forecast` has it."""
        if not (self.unique_tokens and isinstance(slope, LossSlope) and slope.study.space.plane):
            return 0.0
        study, where = slope.study, self.point(paired).where(slope.meter)
        fresh = study.as_fresh(where, study.supply(self.unique_tokens))
        return float(np.log(study.quantiles(fresh, [0.5]) / study.quantiles(where, [0.5])).item())

    def cautions(self) -> list[Caution]:
        if (epochs := self.where["tokens"].item() / (self.unique_tokens or np.inf)) <= 1:
            return []
        return [caution("repeated-target", epochs=epochs), *many_epochs(epochs)]

    def parent_level(self, paired: PairedComparison) -> float | None:
        """None if the pair's curve will do."""
        level, parent = self._on_fresh_data(paired), paired.parent
        if not (repeats := self.repeats(self.batch.slope_of(parent.name), paired)):
            return level
        return repeats + (float(paired.curves(self.point(paired)).base[0]) if level is None else level)

    def _on_fresh_data(self, paired: PairedComparison) -> float | None:
        """The baseline's forecast, moved to the parent's largest run."""
        parent, baseline = paired.parent, self.batch.recipes[self.batch.baseline]
        if paired.slope.recipe is parent or not baseline.seeds:
            return None
        slope, cells = self.batch.slope_of(baseline.name), parent.cells(self.batch.aim)
        if parent is baseline:
            return None if slope.borrowed else slope.badness(self.point(paired)).item()
        there, here = slope.badness(Points.join(self.point(paired), cells.points[[-1]]))
        return float(there - here + cells.badness[-1])
