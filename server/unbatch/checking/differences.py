"""How far apart two answers are, and how far rounding can put them."""

import math
from collections.abc import Iterable

import numpy as np

from unbatch.batching.unbatch import Outputs
from unbatch_client.wire.datatypes import Array, Datatype

_LEAST_MAGNITUDE = 1e-3  # an output that should be zero holds nothing but rounding
_EPSILONS = {"float16": 2**-10, "bfloat16": 2**-7}


class Gauge:
    """Measures one output. A difference is a share: of the magnitude for floats, or else of the values."""

    def __init__(self, name: str, datatype: Datatype, answers: Iterable[Outputs]) -> None:
        self.name = name
        self.datatype = datatype
        self.is_float = datatype.is_float
        epsilon = _EPSILONS.get(datatype.name, 0)
        self.negligible = max(1e-4, 2 * epsilon) if self.is_float else 0
        # Generous, because a float32 output may have been computed in half precision.
        self.clear = max(0.03, 8 * epsilon) if self.is_float else 0.25
        # One answer may be near zero by cancellation, and still carry the rounding of a typical one.
        magnitudes = sorted(_magnitude(answer[name]) for answer in answers) if self.is_float else [0]
        self._typical_magnitude = max(magnitudes[len(magnitudes) // 2], _LEAST_MAGNITUDE)

    def difference(self, answer: Outputs, other: Outputs) -> float:
        """From 0, for the same values, to 1."""
        ours, theirs = answer[self.name], other[self.name]
        if ours.shape != theirs.shape:
            return 1
        if not self.is_float:
            return np.count_nonzero(ours != theirs) / max(ours.size, 1)
        with np.errstate(all="ignore"):
            differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
            largest = float(
                np.abs(ours[differs].astype(float) - theirs[differs].astype(float)).max(initial=0)
            )
        if not math.isfinite(largest):
            return 1
        return min(largest / max(_magnitude(ours), _magnitude(theirs), self._typical_magnitude), 1)

    def describe(self, difference: float) -> str:
        return f"{100 * difference:.3g}% of its {'magnitude' if self.is_float else 'values'}"


def _magnitude(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))
