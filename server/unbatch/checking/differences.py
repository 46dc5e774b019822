"""How far apart two answers are."""

from collections.abc import Iterable

import numpy as np

from unbatch.batching.unbatch import Outputs
from unbatch.checking.json_answers import floats_name
from unbatch.core.floats import float_difference, magnitude
from unbatch.models.signature import Signature
from unbatch_client.wire.datatypes import DATATYPES, Array, Datatype

_EPSILONS = {"float16": 2**-10, "bfloat16": 2**-7}


class DifferenceMeter:
    """Compares answers on one output. `answers` show how large that output usually is.

    A difference runs from 0 to 1. It is a share of the magnitude for floats, or else of the values.
    """

    def __init__(self, name: str, datatype: Datatype, answers: Iterable[Outputs]) -> None:
        self.name = name
        self.datatype = datatype
        self.is_float = datatype.is_float
        epsilon = _EPSILONS.get(datatype.name, 0)
        self.negligible = max(1e-4, 2 * epsilon) if self.is_float else 0
        # Generous, because a float32 output may have been computed in half precision. And a near tie
        # in a ranking swaps a few of its values.
        self.clear = max(0.03, 8 * epsilon) if self.is_float else 0.5
        # One answer may be near zero by cancellation, and still carry the rounding of a typical one.
        magnitudes = sorted(map(self.magnitude, answers)) if self.is_float else [0]
        self._typical_magnitude = magnitudes[len(magnitudes) // 2]

    def scaled_to(self, answers: Iterable[Outputs]) -> "DifferenceMeter":
        return DifferenceMeter(self.name, self.datatype, answers)

    def magnitude(self, answer: Outputs) -> float:
        return magnitude(answer[self.name])

    def difference(self, answer: Outputs, other: Outputs) -> float:
        ours, theirs = answer[self.name], other[self.name]
        if ours.shape != theirs.shape:
            return 1
        if self.is_float:
            return float_difference(ours, theirs, self._typical_magnitude)
        return _share_of_values(ours, theirs)

    def differ(self, answer: Outputs, other: Outputs) -> bool:
        return self.difference(answer, other) > self.negligible

    def describe(self, difference: float) -> str:
        return f"{100 * difference:.3g}% of its {'magnitude' if self.is_float else 'values'}"


def meters_for(signature: Signature, answers: Iterable[Outputs]) -> list[DifferenceMeter]:
    """One for each output, and one more for the floats in a JSON output."""
    answers = list(answers)
    datatypes = {name: spec.datatype for name, spec in signature.reply_outputs.items()}
    datatypes |= {floats_name(name): DATATYPES["float64"] for name, each in datatypes.items() if each.is_json}
    return [DifferenceMeter(name, datatype, answers) for name, datatype in datatypes.items()]


def answers_differ(signature: Signature, answer: Outputs, other: Outputs) -> bool:
    """Whether any output differs by more than its last few bits."""
    return any(meter.differ(answer, other) for meter in meters_for(signature, [answer, other]))


def _share_of_values(ours: Array, theirs: Array) -> float:
    """Zeros and empty strings in both don't count, or no change to a sparse mask could be large."""
    differs = ours != theirs
    if not differs.any():
        return 0
    in_use = ours.astype(bool) | theirs.astype(bool)
    return float(np.count_nonzero(differs) / np.count_nonzero(in_use | differs))
