"""Batch, for a model's signature: gathers requests' inputs into a worker's memory."""

import random
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from unbatch.core.rows import (
    BatchIndex,
    allowed_size,
    filler,
    gather,
    gather_padded,
    index_rows,
    unstack_along,
)
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.scheduling.bundles import BUNDLE_LIMIT_S
from unbatch.workers.channel import Channel
from unbatch.workers.messages import LENGTHS, Run
from unbatch_client.wire.datatypes import DATATYPES, Array


class Batch:
    """Requests that run together. They have one key, and different ids."""

    def __init__(
        self,
        signature: Signature,
        requests: Sequence[Request],
        allowed_batch_sizes: Sequence[int],
        max_rows: int = 0,
    ) -> None:
        """One that has more than `max_rows` is a bundle, which the model gets so many rows at a time."""
        self.signature = signature
        self.requests = requests
        self.index: BatchIndex = index_rows([r.id for r in requests], [r.layout.rows for r in requests])
        self.rows = self.index[-1][2]
        self.is_bundle = 0 < max_rows < self.rows
        self.model_rows = max_rows if self.is_bundle else self.rows  # the most in one call, without filler
        self.model_calls = self.rows / self.model_rows if self.is_bundle else 1  # a short one counts in part
        is_filled = allowed_batch_sizes and not signature.per_row
        self.filler_rows = allowed_size(self.rows, allowed_batch_sizes) - self.rows if is_filled else 0
        self.nbytes = sum([request.layout.nbytes for request in requests])

    def write(self, channel: Channel) -> Run:
        """Gathers the inputs straight into shared memory, and returns the command that runs them."""
        signature, first = self.signature, self.requests[0]
        rows, sizes = self.rows + self.filler_rows, dict(first.layout.sizes)
        if signature.mixed_dims:
            lengths = self._write_lengths(channel)
            totals = lengths.sum(axis=0) if signature.ragged else lengths.max(axis=0)
            sizes.update(zip(signature.mixed_dims, totals.tolist(), strict=True))

        plain_arguments = dict(first.parameters)
        for name, spec in signature.inputs.items():
            shape = spec.row_shape(sizes) if signature.is_ragged(spec) else spec.shape(rows, sizes)
            if spec.datatype.is_string:
                strings = self._gather_strings(name, shape)
                # Plain bytes are pickled eight times as quickly as a subclass.
                plain_arguments[name] = list(map(bytes, strings)) if spec.datatype.is_json else strings
            else:
                self._gather(name, channel.allocate(name, spec.datatype, shape))
        return Run(rows, sizes, plain_arguments, self.model_rows if self.is_bundle else 0, BUNDLE_LIMIT_S)

    def any_one_batch(self, outputs: Mapping[str, Any]) -> tuple["Batch", Mapping[str, Any]]:
        """One of a bundle's full batches, with its outputs."""
        if not self.is_bundle:
            return self, outputs
        start = random.randrange(self.rows // self.model_rows) * self.model_rows
        end = start + self.model_rows
        pieces = [
            request.piece(self.signature, max(start, own_start) - own_start, min(end, own_end) - own_start)
            for request, (_, own_start, own_end) in zip(self.requests, self.index, strict=True)
            if own_start < end and start < own_end
        ]
        return Batch(self.signature, pieces, ()), {name: each[start:end] for name, each in outputs.items()}

    def _gather_strings(self, name: str, shape: tuple[int, ...]) -> Any:
        """As nested lists."""
        pieces: list[Any] = [request.inputs[name] for request in self.requests]
        if shape == (self.rows,) and set(map(type, pieces)) == {tuple}:
            return list(chain.from_iterable(pieces))
        return self._gather(name, np.empty(shape, object)).tolist()

    def _gather(self, name: str, out: Array) -> Array:
        signature, spec = self.signature, self.signature.inputs[name]
        pieces: list[Any] = [request.inputs[name] for request in self.requests]
        lie_end_to_end = not (spec.batch_axis or self.filler_rows or signature.has_mixed_dim(spec))
        # This is several times quicker than making an array of each piece.
        if lie_end_to_end and set(map(type, pieces)) == {bytes}:
            out.reshape(-1).view(np.uint8).data[:] = b"".join(pieces)
            return out

        pieces, axis = [request.array(signature, name) for request in self.requests], spec.batch_axis
        pieces += filler(pieces[0], self.filler_rows, axis)
        if signature.is_ragged(spec):
            pieces = [row for piece in pieces for row in unstack_along(piece, axis)]
            axis = spec.dims.index(signature.mixed_dims[0])
        if name in signature.pad:
            gather_padded(pieces, signature.pad[name], axis, out)
        else:
            gather(pieces, axis, out)
        return out

    def _write_lengths(self, channel: Channel) -> Array:
        """One length per row, or one per row and dimension if several are padded."""
        dims, layouts = self.signature.mixed_dims, [request.layout for request in self.requests]
        own = [[layout.sizes[dim] for dim in dims] for layout in layouts]
        lengths = np.repeat([*own, own[0]], [*(layout.rows for layout in layouts), self.filler_rows], axis=0)
        sent = lengths[:, 0] if len(dims) == 1 else lengths
        channel.allocate(LENGTHS, DATATYPES["int64"], sent.shape)[...] = sent
        return lengths
