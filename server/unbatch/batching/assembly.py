"""Puts one request's answer together from its rows in one or more batches."""

from typing import Any

import numpy as np

from unbatch.batching.unbatch import Answer, Outputs, RawOutputs
from unbatch.batching.uneven import UnevenRows, padded
from unbatch.core.rows import gather, unstack_along
from unbatch.models.request import Layout
from unbatch.models.signature import Signature
from unbatch_client.wire.datatypes import Array

_SMALL_BYTES = 2**15
_ROW_COST_BYTES = 2**12  # joining a row takes about as long as copying this much


class Assembly:
    """The pieces of an answer that have come so far. They may come in any order."""

    def __init__(self, signature: Signature, layout: Layout) -> None:
        self.nbytes = 0
        self._signature = signature
        self._layout = layout
        self._rows_missing = layout.rows
        self._pieces: dict[int, tuple[RawOutputs, int]] = {}  # with its bytes, by the row after its last

    @property
    def is_complete(self) -> bool:
        return not self._rows_missing

    def add(self, first_row: int, rows: int, piece: RawOutputs) -> None:
        nbytes = sum(map(_cost_in_bytes, piece.values()))
        self.nbytes += nbytes
        self._rows_missing -= rows
        # Joining or freeing a great many small pieces at the end would hold up other requests.
        earlier, earlier_bytes = self._pieces.get(first_row, (None, 0))
        if earlier and earlier_bytes + nbytes < _SMALL_BYTES:
            del self._pieces[first_row]
            piece = {name: self._join(name, [earlier[name], piece[name]]) for name in piece}
            nbytes += earlier_bytes
        self._pieces[first_row + rows] = piece, nbytes

    def outputs(self) -> Outputs:
        """The whole answer, with every output as one tensor."""
        return padded(self._signature, self.answer())

    def answer(self) -> Answer:
        """The whole answer. An output whose size varies by row comes with its lengths."""
        signature, layout = self._signature, self._layout
        if not layout.rows:
            specs = signature.reply_outputs.items()
            return {
                name: np.empty(spec.shape(0, layout.sizes, 0), spec.datatype.dtype) for name, spec in specs
            }

        outputs: Answer = {}
        pieces = [self._pieces[end_row][0] for end_row in sorted(self._pieces)]
        for name in signature.outputs:
            outputs[name] = joined = self._join(name, [piece[name] for piece in pieces])
            if isinstance(joined, list):
                outputs[name] = uneven = UnevenRows.join(joined)
            if axes := signature.varying_outputs.get(name):
                outputs[f"{name}_lengths"] = uneven.shapes[:, axes if len(axes) > 1 else axes[0]]
        return outputs

    def _join(self, name: str, pieces: list[Any]) -> Any:
        """One array, or a list of rows if their sizes vary. A size that is only a hint may do so too."""
        if len(pieces) == 1:
            return pieces[0]
        axis = self._signature.outputs[name].batch_axis
        row_shapes = (piece.shape[:axis] + piece.shape[axis + 1 :] for piece in pieces)
        if list not in map(type, pieces) and len(set(row_shapes)) == 1:
            return gather(pieces, axis)
        return [row for each in pieces for row in (each if type(each) is list else unstack_along(each, axis))]


def _cost_in_bytes(output: Array | list[Array]) -> int:
    return sum(row.nbytes + _ROW_COST_BYTES for row in output) if isinstance(output, list) else output.nbytes
