"""An output whose size varies by row. It stays unpadded until a protocol needs it as one tensor."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from unbatch.core.rows import gather_padded, split_lengths, stack_along
from unbatch.models.signature import Signature
from unbatch_client.errors import TooLarge
from unbatch_client.wire.datatypes import Array

# Padding may take this much, or else so many times the answer itself.
_FREE_PADDING_BYTES = 2**26
_MAX_PADDING_RATIO = 3
_PAD_VALUES = {"str": "", "bytes": b""}


class UnevenRows(NamedTuple):
    values: Array  # of all the rows, end to end
    shapes: Array  # [rows, rank]

    @classmethod
    def join(cls, rows: list[Array]) -> "UnevenRows":
        return cls(
            np.concatenate([row.ravel() for row in rows]), np.array([row.shape for row in rows], np.int64)
        )

    @property
    def padded_size(self) -> int:
        return len(self.shapes) * math.prod(self.shapes.max(axis=0).tolist())

    def rows(self) -> list[Array]:
        flat_rows = split_lengths(self.values, self.shapes.prod(axis=1).tolist())
        return [row.reshape(shape) for row, shape in zip(flat_rows, self.shapes.tolist(), strict=True)]


def check_padding(outputs: Mapping[str, Any]) -> None:
    """Raises if one long row among many short ones would make the reply far larger than the answer."""
    for name, output in outputs.items():
        if isinstance(output, UnevenRows):
            padding_bytes = (output.padded_size - output.values.size) * output.values.itemsize
            if padding_bytes > max(_FREE_PADDING_BYTES, _MAX_PADDING_RATIO * output.values.nbytes):
                raise TooLarge(
                    f"The rows of output {name!r} are so unequal that padding would take {padding_bytes} "
                    f"bytes. The limit is {_FREE_PADDING_BYTES}, or {_MAX_PADDING_RATIO} times the answer. "
                    "Split the request, or send 'instances' to :predict, which needs no padding."
                )


def padded(signature: Signature, outputs: Mapping[str, Any]) -> dict[str, Array]:
    """Every output as one tensor. Uneven rows are padded to the longest of them."""
    tensors = dict(outputs)
    if not signature.varying_outputs:
        return tensors
    check_padding(outputs)
    for name, output in outputs.items():
        if isinstance(output, UnevenRows):
            spec = signature.outputs[name]
            shape = spec.with_batch(len(output.shapes), tuple(output.shapes.max(axis=0)))
            pieces = [stack_along([row], spec.batch_axis) for row in output.rows()]
            pad_value, out = _PAD_VALUES.get(spec.datatype.name, 0), np.empty(shape, spec.datatype.dtype)
            tensors[name] = gather_padded(pieces, pad_value, spec.batch_axis, out)
    return tensors
