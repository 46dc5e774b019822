"""Outputs that never varied on the sample rows, such as an address that none of them held.

Mixing up equal values changes nothing, so the samples say nothing about such an output.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import Outputs, RawOutputs, unbatch
from unbatch.checking.differences import DifferenceMeter, meters_for
from unbatch.checking.json_answers import floats_name, split_json
from unbatch.core.rows import stack_along
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.wire.datatypes import Array


class Constant:
    """The value that one output always had."""

    def __init__(self, name: str, spec: TensorSpec, values: dict[DifferenceMeter, Array]) -> None:
        """There is one value for each part that is compared, and so two for JSON."""
        self.name = name
        self._spec = spec
        self._values = values

    @property
    def nbytes(self) -> int:
        values = self._values.values()
        return sum(sum(map(len, each.flat)) if each.dtype.hasobject else each.nbytes for each in values)

    def fits_batch(self, batch: Batch, outputs: RawOutputs) -> bool:
        if not batch.signature.has_mixed_dim(self._spec):
            return self.fits(outputs[self.name])
        return all(self.fits(piece[self.name]) for piece in unbatch(batch, outputs).values())

    def fits(self, rows: Any) -> bool:
        """Whether these rows of the output, as a worker gives them but without padding, hold nothing new."""
        return all(
            _fits(meter, part[meter.name], value)
            for part in self._comparable(rows)
            for meter, value in self._values.items()
        )

    def _comparable(self, rows: Any) -> Iterator[Outputs]:
        if self._spec.datatype.is_json:
            return (split_json(self.name, np.fromiter([text], object)) for text in set(rows))
        axis = self._spec.batch_axis
        arrays = [stack_along([row], axis) for row in rows] if isinstance(rows, list) else [rows]
        return ({self.name: array} for array in arrays)


def constant_outputs(signature: Signature, answers: Sequence[Outputs]) -> list[Constant]:
    """The outputs that show nothing in these answers, each of which is one row's."""
    meters, constants = meters_for(signature, answers), []
    for name, spec in signature.outputs.items():
        own = [meter for meter in meters if meter.name in (name, floats_name(name))]
        values = {meter: value for meter in own if (value := _only_value(meter, answers)) is not None}
        if len(values) == len(own):
            constants.append(Constant(name, spec, values))
    return constants


def _only_value(meter: DifferenceMeter, answers: Sequence[Outputs]) -> Array | None:
    """One element that fills every answer, whatever its length, or else the answer that they all are."""
    arrays = [answer[meter.name] for answer in answers]
    longest = max(arrays, key=np.size)
    for value in (longest.flat[:1], longest):
        if all(_fits(meter, array, value) for array in arrays):
            return value
    return None


def _fits(meter: DifferenceMeter, array: Array, value: Array) -> bool:
    if not array.size:
        return value.size <= 1
    if value.size == 1 and (array == value).all():  # the usual case, and several times quicker
        return True
    try:
        expected = np.broadcast_to(value, array.shape)
    except ValueError:
        return False
    return not meter.differ({meter.name: array}, {meter.name: expected})
