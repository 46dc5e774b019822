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
        self.index: BatchIndex = []
        rows = nbytes = 0
        for request in requests:
            self.index.append((request.id, rows, rows := rows + request.layout.rows))
            nbytes += request.layout.nbytes
        self.rows, self.nbytes = rows, nbytes
        self.is_bundle = 0 < max_rows < self.rows
        self.model_rows = max_rows if self.is_bundle else self.rows  # the most in one call, without filler
        self.model_calls = self.rows / self.model_rows if self.is_bundle else 1  # a short one counts in part
        is_filled = allowed_batch_sizes and not signature.per_row
        self.filler_rows = allowed_size(self.rows, allowed_batch_sizes) - self.rows if is_filled else 0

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
            pieces: list[Any] = [request.inputs[name] for request in self.requests]
            if spec.datatype.is_string:
                strings = self._gather_strings(name, pieces, shape)
                # Plain bytes are pickled eight times as quickly as a subclass.
                plain_arguments[name] = list(map(bytes, strings)) if spec.datatype.is_json else strings
            elif (
                name in signature.end_to_end_inputs
                and not self.filler_rows
                and set(map(type, pieces)) == {bytes}
            ):
                # This is several times quicker than making an array of each piece.
                channel.put(name, spec.datatype, shape, b"".join(pieces))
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

    def _gather_strings(self, name: str, pieces: list[Any], shape: tuple[int, ...]) -> Any:
        """As nested lists."""
        if shape == (self.rows,) and set(map(type, pieces)) == {tuple}:
            return list(chain.from_iterable(pieces))
        return self._gather(name, np.empty(shape, object)).tolist()

    def _gather(self, name: str, out: Array) -> Array:
        signature, spec = self.signature, self.signature.inputs[name]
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
