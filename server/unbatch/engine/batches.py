"""Batch and Unbatch for a model's signature: requests into a worker's memory, and outputs back out."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.ops.rows import (
    BatchIndex,
    allowed_size,
    filler,
    gather,
    gather_padded,
    index_rows,
    split,
    split_lengths,
    stack_along,
    trim,
    unstack_along,
)
from unbatch.workers.channel import Channel
from unbatch.workers.messages import LENGTHS
from unbatch_client.datatypes import DATATYPES, Array

# One request's share of a batch. An output whose size varies by row is a list of rows.
Share: TypeAlias = dict[str, Any]


class Batch:
    def __init__(
        self, signature: Signature, requests: list[Request], allowed_batch_sizes: Sequence[int]
    ) -> None:
        self.requests = requests
        self.index: BatchIndex = index_rows([r.id for r in requests], [r.rows for r in requests])
        self.rows = self.index[-1][2]
        self.nbytes = sum([request.nbytes for request in requests])
        self._signature = signature
        self._filler_rows = allowed_size(self.rows, allowed_batch_sizes) - self.rows

    def write(self, channel: Channel) -> tuple[Any, ...]:
        """Gathers the inputs straight into shared memory, and returns the command that runs them."""
        signature, first = self._signature, self.requests[0]
        rows, sizes = self.rows + self._filler_rows, first.sizes
        if signature.mixed_dims:
            lengths = self._write_lengths(channel)
            totals = lengths.sum(axis=0) if signature.ragged else lengths.max(axis=0)
            sizes = sizes | dict(zip(signature.mixed_dims, totals.tolist(), strict=True))

        plain_arguments = dict(first.parameters)
        for name, spec in signature.inputs.items():
            pieces, axis = [request.inputs[name] for request in self.requests], spec.batch_axis
            pieces += filler(pieces[0], self._filler_rows, axis)
            shape = spec.shape(rows, sizes)
            if signature.is_ragged(spec):
                pieces = [row for piece in pieces for row in unstack_along(piece, axis)]
                shape, axis = spec.row_shape(sizes), spec.dims.index(signature.mixed_dims[0])
            is_string = spec.datatype.is_string
            out = np.empty(shape, object) if is_string else channel.allocate(name, spec.datatype, shape)
            if name in signature.pad:
                gather_padded(pieces, signature.pad[name], axis, out)
            else:
                gather(pieces, axis, out)
            if is_string:
                plain_arguments[name] = out.tolist()
        return "run", rows, sizes, plain_arguments

    def shares(self, outputs: Mapping[str, Any]) -> list[Share]:
        """Each request's rows of the outputs, in the order of the index."""
        (name, spec), *others = self._signature.outputs.items()
        shares = [{name: piece} for piece in self._split(outputs[name], spec)]
        for name, spec in others:
            for share, piece in zip(shares, self._split(outputs[name], spec), strict=True):
                share[name] = piece
        return shares

    def _write_lengths(self, channel: Channel) -> Array:
        """One length per row, or one per row and dimension if several are padded."""
        dims = self._signature.mixed_dims
        own = [[request.sizes[dim] for dim in dims] for request in self.requests]
        lengths = np.repeat([*own, own[0]], [*(r.rows for r in self.requests), self._filler_rows], axis=0)
        sent = lengths[:, 0] if len(dims) == 1 else lengths
        channel.allocate(LENGTHS, DATATYPES["int64"], sent.shape)[...] = sent
        return lengths

    def _split(self, output: Any, spec: TensorSpec) -> list[Any]:
        signature = self._signature
        if isinstance(output, list):
            return split(output, self.index)
        if signature.is_ragged(spec):
            dim = signature.mixed_dims[0]
            lengths = [request.sizes[dim] for request in self.requests for _ in range(request.rows)]
            rows = split_lengths(output, lengths, spec.dims.index(dim))
            return [stack_along(own_rows, spec.batch_axis) for own_rows in split(rows, self.index)]
        pieces = split(output, self.index, spec.batch_axis)
        if signature.pad:
            return [
                trim(piece, spec.shape(r.rows, r.sizes))
                for piece, r in zip(pieces, self.requests, strict=True)
            ]
        return pieces
