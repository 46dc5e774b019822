"""What a caller sent, once it is known to fit the model. Nothing here changes after it is made."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import msgspec
import numpy as np

from unbatch.core.rows import take_rows
from unbatch.models.signature import Signature
from unbatch_client.wire.datatypes import Array

# One input's rows. Until a batch joins them they may stay flat, in row-major order: numbers as their
# bytes, and strings or JSON values as a tuple.
Values: TypeAlias = Array | bytes | tuple[str | bytes, ...]

# A request's sequence_id, sequence_start and sequence_end.
SequenceStep: TypeAlias = tuple[int | str, bool, bool]


class Layout(msgspec.Struct, frozen=True, gc=False):
    """How large a request is, and which requests it may share a batch with."""

    rows: int
    is_single: bool  # it came without a batch axis, and so does its answer
    sizes: Mapping[str, int]  # of the named dimensions
    key: Hashable  # requests may share a batch only if their keys are equal
    extent: tuple[int, ...]  # a row's variable sizes; a padded batch takes the greatest of each
    length: int  # the product of the extent: a row's cost in elements
    nbytes: int


class Request(msgspec.Struct, frozen=True, gc=False, eq=False):
    inputs: Mapping[str, Values]  # every input, each with its batch axis
    layout: Layout
    parameters: Mapping[str, Any]  # every parameter
    id: int = 0  # from new_id, for a request that is submitted
    arrived_at: float = 0.0  # in seconds, on the monotonic clock
    timeout_micros: int | None = None
    priority: int = 0
    # The caller's own names for it, for the log.
    header_id: bytes = b""
    body_id: str | None = None
    step: SequenceStep | None = None  # for a model with state

    def deadline(self, default_micros: int) -> float:
        micros = default_micros if self.timeout_micros is None else self.timeout_micros
        return self.arrived_at + micros / 1e6

    def array(self, signature: Signature, name: str) -> Array:
        values, spec = self.inputs[name], signature.inputs[name]
        if isinstance(values, np.ndarray):
            return values
        shape = spec.shape(self.layout.rows, self.layout.sizes)
        if isinstance(values, tuple):
            return np.array(values, object).reshape(shape)
        return np.ndarray(shape, spec.datatype.dtype, values)

    def arrays(self, signature: Signature) -> dict[str, Array]:
        return {name: self.array(signature, name) for name in self.inputs}

    def piece(self, signature: Signature, start: int, end: int) -> "Request":
        """Some of the rows, as views, under the same id."""
        rows, layout = end - start, self.layout
        return msgspec.structs.replace(
            self,
            inputs={
                name: take_rows(array, start, end, signature.inputs[name].batch_axis)
                for name, array in self.arrays(signature).items()
            },
            layout=msgspec.structs.replace(layout, rows=rows, nbytes=layout.nbytes * rows // layout.rows),
        )
