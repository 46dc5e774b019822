"""Puts a request's answer together from its shares of one or more batches."""

from typing import TypeAlias

import numpy as np

from unbatch.engine.batches import Share
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.ops.rows import gather, gather_padded, stack_along, unstack_along
from unbatch_client.datatypes import Array

Outputs: TypeAlias = dict[str, Array]


class Assembly:
    """The shares that have come so far. They may come in any order."""

    def __init__(self, signature: Signature, request: Request) -> None:
        self.nbytes = 0
        self._signature = signature
        self._request = request
        self._rows_missing = request.rows
        self._shares: dict[int, Share] = {}

    @property
    def is_complete(self) -> bool:
        return not self._rows_missing

    def add(self, piece: Request, share: Share) -> None:
        self._shares[piece.first_row] = share
        self._rows_missing -= piece.rows
        for value in share.values():
            self.nbytes += sum(row.nbytes for row in value) if isinstance(value, list) else value.nbytes

    def outputs(self) -> Outputs:
        signature, request = self._signature, self._request
        if not request.rows:
            specs = signature.reply_outputs.items()
            return {
                name: np.empty(spec.shape(0, request.sizes, 0), spec.datatype.dtype) for name, spec in specs
            }

        outputs: Outputs = {}
        shares = [self._shares[first_row] for first_row in sorted(self._shares)]
        for name, spec in signature.outputs.items():
            pieces = [share[name] for share in shares]
            if axes := signature.varying_outputs.get(name):
                rows = [row for piece in pieces for row in piece]
                outputs[name], outputs[f"{name}_lengths"] = _pad_rows(rows, spec, axes)
            else:
                outputs[name] = pieces[0] if len(pieces) == 1 else gather(pieces, spec.batch_axis)
        if request.is_single:
            for name, spec in signature.reply_outputs.items():
                (outputs[name],) = unstack_along(outputs[name], spec.batch_axis)
        return outputs


def _pad_rows(rows: list[Array], spec: TensorSpec, varying_axes: list[int]) -> tuple[Array, Array]:
    """The rows padded to the longest of them, and their own lengths."""
    shapes = np.array([row.shape for row in rows], np.int64)
    padded = np.empty(spec.with_batch(len(rows), tuple(shapes.max(axis=0))), spec.datatype.dtype)
    pieces = [stack_along([row], spec.batch_axis) for row in rows]
    gather_padded(pieces, {"str": "", "bytes": b""}.get(spec.datatype.name, 0), spec.batch_axis, padded)
    return padded, shapes[:, varying_axes if len(varying_axes) > 1 else varying_axes[0]]
