"""An output whose size varies by row. It stays unpadded until a protocol needs it as one tensor."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from unbatch.core.rows import gather_padded, split_lengths, stack_along
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.wire.datatypes import DATATYPES, Array
from unbatch_client.wire.padding import check_padded_size, lengths_from_inputs, pad_value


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
            check_padded_size(name, output.values.nbytes, output.padded_size * output.values.itemsize)


def padded(signature: Signature, outputs: Mapping[str, Any]) -> dict[str, Array]:
    """Every output as one tensor. Uneven rows are padded to the longest of them.

    Each gains NAME_lengths, if that isn't listed in the signature and so there already.
    """
    tensors = dict(outputs)
    if UnevenRows not in map(type, outputs.values()):
        return tensors
    check_padding(outputs)
    for name, output in outputs.items():
        if isinstance(output, UnevenRows):
            spec = signature.outputs[name]
            shape = spec.with_batch(len(output.shapes), tuple(output.shapes.max(axis=0)))
            pieces = [stack_along([row], spec.batch_axis) for row in output.rows()]
            out = np.empty(shape, spec.datatype.dtype)
            tensors[name] = gather_padded(pieces, pad_value(spec.datatype), spec.batch_axis, out)
            unlisted = signature.input_dims if name in signature.varying_outputs else spec.dim_names
            lengths = lengths_from_inputs(output.shapes, spec.dims, unlisted)
            if lengths is not None and f"{name}_lengths" not in signature.outputs:
                tensors[f"{name}_lengths"] = lengths
    return tensors


def with_unlisted_lengths(signature: Signature, tensors: Mapping[str, Array]) -> Signature:
    """A signature that lists all that `padded` gave."""
    lengths = {
        name: TensorSpec(DATATYPES["int64"], array.shape[1:])
        for name, array in tensors.items()
        if name not in signature.reply_outputs
    }
    return replace(signature, outputs={**signature.outputs, **lengths})
