"""A cost model for each batch key, because parameters and shapes can change the cost entirely."""

from collections import OrderedDict
from collections.abc import Hashable

from unbatch.scheduling.cost import CostModel

_MAX_KEYS = 256
# While other keys keep the workers busy, a key whose requests are all refused could never disprove its cost.
_TRUSTED_FOR_S = 30.0


class CostTable:
    def __init__(self, cost_model: type[CostModel] = CostModel) -> None:
        self.row_s = 0.0  # what one row of the latest batch would have taken alone
        self._latest = cost_model()
        self._latest_key: Hashable = None
        self._latest_at = 0.0
        # The other keys, each with when it last ran, and the least recent first.
        self._earlier: OrderedDict[Hashable, tuple[CostModel, float]] = OrderedDict()

    def of(self, key: Hashable) -> CostModel:
        if key == self._latest_key:
            return self._latest
        if key not in self._earlier:
            return self._latest.as_guess()
        cost, ran_at = self._earlier[key]
        return cost if self._latest_at - ran_at < _TRUSTED_FOR_S else cost.as_guess()

    def observe(self, key: Hashable, rows: int, size: float, duration_s: float, now: float) -> CostModel:
        if key != self._latest_key:
            self._make_latest(key)
        cost, self._latest_at = self._latest, now
        cost.observe(size, duration_s)
        self.row_s = cost.expected_s(size / rows)
        return cost

    def _make_latest(self, key: Hashable) -> None:
        cost = self.of(key)
        self._earlier.pop(key, None)
        self._earlier[self._latest_key] = self._latest, self._latest_at
        self._latest, self._latest_key = cost, key
        if len(self._earlier) >= _MAX_KEYS:
            self._earlier.popitem(last=False)
