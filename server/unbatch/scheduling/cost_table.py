"""A cost model for each batch key, because parameters and shapes can change the cost entirely."""

from collections import OrderedDict
from collections.abc import Hashable

from unbatch.scheduling.cost import CostModel

_MAX_KEYS = 256


class CostTable:
    def __init__(self) -> None:
        self.row_s = 0.0  # what one row of the latest batch would have taken alone
        self._latest = CostModel()
        self._by_key: OrderedDict[Hashable, CostModel] = OrderedDict()  # the least recently run first

    def of(self, key: Hashable) -> CostModel:
        return self._by_key.get(key) or self._latest.as_guess()

    def observe(self, key: Hashable, rows: int, size: int, duration_s: float) -> CostModel:
        cost = self._by_key.get(key)
        if cost is not self._latest or cost is None:
            cost = self._latest = self._by_key[key] = self.of(key)
            self._by_key.move_to_end(key)
            if len(self._by_key) > _MAX_KEYS:
                self._by_key.popitem(last=False)
        cost.observe(size, duration_s)
        self.row_s = cost.expected_s(size / rows)
        return cost
