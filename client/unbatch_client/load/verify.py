"""Whether an answer under load is the one that the same input got alone."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from unbatch_client.errors import UnbatchError, brief
from unbatch_client.replies import JSON_LENGTH, read_outputs
from unbatch_client.transport.messages import Reply
from unbatch_client.wire.datatypes import Array, datatype_of
from unbatch_client.wire.json_rows import JsonText, holds_json

Outputs: TypeAlias = Mapping[str, Array]

# Batching changes the order of a sum, and so its last digits.
TOLERANCE = 1e-4
HALF_PRECISION_TOLERANCE = 2e-2


class Verifier:
    def __init__(self, answers_alone: Sequence[Outputs], tolerance: float | None) -> None:
        self._answers_alone = answers_alone
        self._tolerance = tolerance
        # Most replies repeat byte for byte, and comparing bytes costs the generator next to nothing.
        self._right_bodies: dict[int, bytes] = {}

    def is_right(self, sample: int, reply: Reply) -> bool:
        if reply.body == self._right_bodies.get(sample):
            return True
        if self._fault(sample, reply):
            return False
        self._right_bodies[sample] = reply.body
        return True

    def explain(self, sample: int, reply: Reply) -> str:
        """Says how an answer is wrong. It is slow, since it looks for the input that the answer is for."""
        explanation = f"Input {sample}: {self._fault(sample, reply)}."
        for other in range(max(0, sample - 256), min(sample + 256, len(self._answers_alone))):
            if not self._fault(other, reply):
                return f"{explanation} That is the answer to input {other}."
        return explanation

    def can_tell_inputs_apart(self) -> bool:
        return any(self.difference(0, answer) for answer in self._answers_alone[1:])

    def difference(self, sample: int, outputs: Outputs) -> str | None:
        expected = self._answers_alone[sample]
        if outputs.keys() != expected.keys():
            return f"the outputs are {list(outputs)}, but {list(expected)} alone"
        for name, alone in expected.items():
            got = outputs[name]
            if (got.shape, got.dtype) != (alone.shape, alone.dtype):
                return f"{name} is {got.dtype}{list(got.shape)}, but {alone.dtype}{list(alone.shape)} alone"
            differs = ~self._matches(got, alone)
            if differs.any():
                at = int(differs.argmax())
                index = [int(position) for position in np.unravel_index(at, got.shape)]
                return f"{name}{index} is {brief(got.item(at))}, but {brief(alone.item(at))} alone"
        return None

    def _fault(self, sample: int, reply: Reply) -> str | None:
        try:
            return self.difference(sample, read_outputs(reply.body, reply.headers.get(JSON_LENGTH)))
        except UnbatchError as error:
            return str(error).rstrip(".")

    def _json_matches(self, got: JsonText, alone: JsonText) -> bool:
        (rest, floats), (rest_alone, floats_alone) = got.split_floats(), alone.split_floats()
        is_alike = rest == rest_alone and len(floats) == len(floats_alone)
        return is_alike and bool(self._matches(np.array(floats), np.array(floats_alone)).all())

    def _matches(self, got: Array, alone: Array) -> Array:
        if holds_json(got) and holds_json(alone):
            return np.array(list(map(self._json_matches, got.flat, alone.flat))).reshape(got.shape)
        if not datatype_of(alone).is_float:
            return np.asarray(got == alone)
        tolerance = self._tolerance
        if tolerance is None:
            tolerance = HALF_PRECISION_TOLERANCE if alone.itemsize == 2 else TOLERANCE
        got, alone = got.astype(np.float64), alone.astype(np.float64)
        # A value near zero is the difference of larger ones, and carries their rounding. The median
        # stands for those, where a mean would let one huge value, such as a mask, excuse everything.
        sizes = np.abs(alone[np.isfinite(alone) & (alone != 0)])
        typical = float(np.median(sizes)) if sizes.size else 0
        return np.asarray(np.isclose(got, alone, rtol=tolerance, atol=tolerance * typical, equal_nan=True))
