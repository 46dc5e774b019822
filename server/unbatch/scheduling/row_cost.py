"""What a batch costs a model that takes its rows one after another.

Such a model gains nothing from a batch, and its first row's answer waits for the last. So a batch
holds only enough rows to make the trip to the worker cheap, and the rest go to other workers.
"""

import math

from unbatch.scheduling.cost import CostModel

_MOST_FIXED_S = 0.0001  # the trip. The rest of a batch's time is its rows', even if sizes never vary.
_BATCH_S = 0.008


class RowCostModel(CostModel):
    @property
    def overhead_elements(self) -> float:
        """The model sees no padding, so no amount of it is a reason to start another batch."""
        return math.inf

    @property
    def largest_useful_size(self) -> float:
        if self.per_element_s:
            return _BATCH_S / self.per_element_s
        return math.inf if self.fixed_s else 1  # nothing is known yet, so one row goes first

    def _fit(self, x: float, y: float) -> None:
        super()._fit(x, y)
        if self.fixed_s > _MOST_FIXED_S:
            self.fixed_s = _MOST_FIXED_S
            self.per_element_s = (self._mean_y - _MOST_FIXED_S) / self._mean_x
