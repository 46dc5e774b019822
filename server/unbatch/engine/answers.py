"""Puts a request's answer together from its shares of one or more batches."""

from typing import Any, TypeAlias

import numpy as np

from unbatch.engine.batches import Share
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.ops.rows import gather, gather_padded, stack_along, unstack_along
from unbatch_client.datatypes import Array

Outputs: TypeAlias = dict[str, Array]

_SMALL_BYTES = 2**15
_ROW_COST_BYTES = 2**12  # padding a row takes about as long as copying this much


class Assembly:
    """The shares that have come so far. They may come in any order."""

    def __init__(self, signature: Signature, request: Request) -> None:
        self.nbytes = 0
        self._signature = signature
        self._request = request
        self._rows_missing = request.rows
        self._shares: dict[int, tuple[Share, int]] = {}  # with its bytes, by the row after its last

    @property
    def is_complete(self) -> bool:
        return not self._rows_missing

    def add(self, piece: Request, share: Share) -> None:
        nbytes = sum(map(_cost_in_bytes, share.values()))
        self.nbytes += nbytes
        self._rows_missing -= piece.rows
        # Joining or freeing a great many small shares at the end would hold up other requests.
        earlier, earlier_bytes = self._shares.get(piece.first_row, (None, 0))
        if earlier and earlier_bytes + nbytes < _SMALL_BYTES:
            del self._shares[piece.first_row]
            share = {name: self._join(name, [earlier[name], share[name]]) for name in share}
            nbytes += earlier_bytes
        self._shares[piece.first_row + piece.rows] = share, nbytes

    def outputs(self) -> Outputs:
        signature, request = self._signature, self._request
        if not request.rows:
            specs = signature.reply_outputs.items()
            return {
                name: np.empty(spec.shape(0, request.sizes, 0), spec.datatype.dtype) for name, spec in specs
            }

        outputs: Outputs = {}
        shares = [self._shares[end_row][0] for end_row in sorted(self._shares)]
        for name, spec in signature.outputs.items():
            outputs[name] = joined = self._join(name, [share[name] for share in shares])
            if axes := signature.varying_outputs.get(name):
                outputs[name], outputs[f"{name}_lengths"] = _pad_rows(joined, spec, axes)
        if request.is_single:
            for name, spec in signature.reply_outputs.items():
                (outputs[name],) = unstack_along(outputs[name], spec.batch_axis)
        return outputs

    def _join(self, name: str, pieces: list[Any]) -> Any:
        if name in self._signature.varying_outputs:
            return [row for piece in pieces for row in piece]
        return pieces[0] if len(pieces) == 1 else gather(pieces, self._signature.outputs[name].batch_axis)


def _cost_in_bytes(output: Array | list[Array]) -> int:
    return sum(row.nbytes + _ROW_COST_BYTES for row in output) if isinstance(output, list) else output.nbytes


def _pad_rows(rows: list[Array], spec: TensorSpec, varying_axes: list[int]) -> tuple[Array, Array]:
    """The rows padded to the longest of them, and their own lengths."""
    shapes = np.array([row.shape for row in rows], np.int64)
    padded = np.empty(spec.with_batch(len(rows), tuple(shapes.max(axis=0))), spec.datatype.dtype)
    pieces = [stack_along([row], spec.batch_axis) for row in rows]
    gather_padded(pieces, {"str": "", "bytes": b""}.get(spec.datatype.name, 0), spec.batch_axis, padded)
    return padded, shapes[:, varying_axes if len(varying_axes) > 1 else varying_axes[0]]
