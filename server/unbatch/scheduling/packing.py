"""What fits in a batch, and how large a batch is once padded."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.ops.rows import allowed_size

_LOOKAHEAD_BATCHES = 4
# Bounds the memory that padding can take before its cost is known.
_MAX_PADDING_RATIO = 3
_HARMLESS_PADDING_ELEMENTS = 2**16


class Packer:
    def __init__(self, signature: Signature, settings: ModelSettings) -> None:
        self.max_elements = settings.max_batch_elements or math.inf
        self.shares_batches = True
        self._signature = signature
        self._allowed_sizes = settings.allowed_batch_sizes
        self._is_ragged = bool(signature.ragged)
        self._lengths_differ = bool(signature.mixed_dims or signature.string_inputs)

    def padded_rows(self, rows: int) -> int:
        return allowed_size(rows, self._allowed_sizes) if self._allowed_sizes else rows

    def size(self, batch: Sequence[Request]) -> int:
        """Elements that the model computes, padding and filler included."""
        rows = sum([request.rows for request in batch])
        if not self._lengths_differ:
            return self.padded_rows(rows) * batch[0].length
        extent = tuple(map(max, zip(*(request.extent for request in batch), strict=True)))
        return self._size(batch[0], rows, sum(request.rows * request.length for request in batch), extent)

    def rows_that_fit(self, length: int, max_rows: int) -> int:
        """How many rows of this length one batch can hold. Zero means that a row is over the budget."""
        if self.max_elements == math.inf:
            return max_rows
        rows = min(max_rows, int(self.max_elements) // length)
        if self.padded_rows(rows) * length <= self.max_elements:
            return rows
        return max((size for size in self._allowed_sizes if size <= rows), default=0)

    def fill(self, candidates: Iterable[Request], max_rows: int, max_padding: float) -> list[Request]:
        """A batch led by the first candidate, or by a piece of it. All candidates have the same key."""
        window = islice(candidates, _LOOKAHEAD_BATCHES * max_rows)
        first = next(window, None)
        if first is None:
            return []
        fitting_rows = self.rows_that_fit(first.length, max_rows)
        if first.rows > fitting_rows:
            return [first.piece(self._signature, 0, fitting_rows)]
        if not self.shares_batches:
            return [first]
        if self._lengths_differ:
            return self._fill_mixed(first, list(window), max_rows, max_padding)

        batch, room = [first], fitting_rows - first.rows
        for request in window:
            if request.rows <= room:
                batch.append(request)
                room -= request.rows
            elif not room:
                break
        return batch

    def _fill_mixed(
        self, first: Request, others: list[Request], max_rows: int, max_padding: float
    ) -> list[Request]:
        batch, was_padding_the_limit = self._grow(first, others, max_rows, max_padding)
        if was_padding_the_limit:
            others.sort(key=lambda other: abs(math.log(other.length / first.length)))
            batch, _ = self._grow(first, others, max_rows, max_padding)
        return batch

    def _grow(
        self, first: Request, others: list[Request], max_rows: int, max_padding: float
    ) -> tuple[list[Request], bool]:
        """Adds each request that keeps the batch within its limits. Says if padding ruled any out."""
        batch, rows, elements, extent = [first], first.rows, first.rows * first.length, first.extent
        was_padding_the_limit = False
        for request in others:
            if rows == max_rows:
                break
            new_rows, new_elements = rows + request.rows, elements + request.rows * request.length
            new_extent = tuple(map(max, extent, request.extent))
            padding = 0 if self._is_ragged else new_rows * math.prod(new_extent) - new_elements
            if padding > min(max_padding, max(_HARMLESS_PADDING_ELEMENTS, _MAX_PADDING_RATIO * new_elements)):
                was_padding_the_limit = True
            elif (
                new_rows <= max_rows
                and self._size(first, new_rows, new_elements, new_extent) <= self.max_elements
            ):
                batch.append(request)
                rows, elements, extent = new_rows, new_elements, new_extent
        return batch, was_padding_the_limit

    def _size(self, first: Request, rows: int, elements: int, extent: tuple[int, ...]) -> int:
        if self._is_ragged:
            return elements + (self.padded_rows(rows) - rows) * first.length
        return self.padded_rows(rows) * math.prod(extent)
