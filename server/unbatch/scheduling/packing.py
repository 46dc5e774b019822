"""What fits in a batch, and how large a batch is once padded."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

from unbatch.core.rows import allowed_size
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job

_LOOKAHEAD_BATCHES = 4
# Bounds the memory that padding can take before its cost is known.
_MAX_PADDING_RATIO = 3
_HARMLESS_PADDING_ELEMENTS = 2**16


class Packer:
    def __init__(self, signature: Signature, settings: ModelSettings) -> None:
        self.max_elements = settings.max_batch_elements or math.inf
        self.shares_batches = True  # if not, each request runs whole, alone and without filler
        self._signature = signature
        self._allowed_sizes = settings.allowed_batch_sizes
        self._is_ragged = bool(signature.ragged)
        self._lengths_differ = bool(signature.mixed_dims or signature.string_inputs)

    def padded_rows(self, rows: int) -> int:
        return (
            allowed_size(rows, self._allowed_sizes) if self._allowed_sizes and self.shares_batches else rows
        )

    def size(self, batch: Sequence[Job | Request]) -> int:
        """Elements that the model computes, padding and filler included."""
        rows = sum([job.layout.rows for job in batch])
        if not self._lengths_differ:
            return self.padded_rows(rows) * batch[0].layout.length
        extent = tuple(map(max, zip(*[job.layout.extent for job in batch], strict=True)))
        return self._size(batch[0], rows, sum([job.layout.rows * job.layout.length for job in batch]), extent)

    def rows_that_fit(self, length: int, max_rows: int) -> int:
        """How many rows of this length one batch can hold. Zero means that a row is over the budget."""
        if self.max_elements == math.inf:
            return max_rows
        rows = min(max_rows, int(self.max_elements) // length)
        if self.padded_rows(rows) * length <= self.max_elements:
            return rows
        return max((size for size in self._allowed_sizes if size <= rows), default=0)

    def can_take_all(self, jobs: Sequence[Job], rows: int, max_rows: int, max_padding: float) -> bool:
        """Whether these jobs, of so many rows in all, may be one batch."""
        if not self.shares_batches or rows > max_rows or len({job.layout.key for job in jobs}) > 1:
            return False
        if not self._lengths_differ:
            return rows <= self.rows_that_fit(jobs[0].layout.length, max_rows)
        size, elements = self.size(jobs), sum([job.layout.rows * job.layout.length for job in jobs])
        return size <= self.max_elements and size - elements <= _allowed_padding(elements, max_padding)

    def fill(self, candidates: Iterable[Job], max_rows: int, max_padding: float) -> list[Job]:
        """A batch led by the first candidate, or by a piece of it. All candidates have the same key."""
        window = islice(candidates, _LOOKAHEAD_BATCHES * max_rows)
        first = next(window, None)
        if first is None:
            return []
        if not self.shares_batches:
            return [first]
        fitting_rows = self.rows_that_fit(first.layout.length, max_rows)
        if first.layout.rows > fitting_rows:
            return [first.piece(self._signature, 0, fitting_rows)]
        if self._lengths_differ:
            return self._fill_mixed(first, list(window), max_rows, max_padding)

        batch, room = [first], fitting_rows - first.layout.rows
        for job in window:
            if job.layout.rows <= room:
                batch.append(job)
                room -= job.layout.rows
            elif not room:
                break
        return batch

    def _fill_mixed(self, first: Job, others: list[Job], max_rows: int, max_padding: float) -> list[Job]:
        batch, was_padding_the_limit = self._grow(first, others, max_rows, max_padding)
        if was_padding_the_limit:
            others.sort(key=lambda other: abs(math.log(other.layout.length / first.layout.length)))
            batch, _ = self._grow(first, others, max_rows, max_padding)
        return batch

    def _grow(
        self, first: Job, others: list[Job], max_rows: int, max_padding: float
    ) -> tuple[list[Job], bool]:
        """Adds each request that keeps the batch within its limits. Says if padding ruled any out."""
        batch, rows, elements, extent = (
            [first],
            first.layout.rows,
            first.layout.rows * first.layout.length,
            first.layout.extent,
        )
        was_padding_the_limit = False
        for job in others:
            if rows == max_rows:
                break
            new_rows, new_elements = rows + job.layout.rows, elements + job.layout.rows * job.layout.length
            new_extent = tuple(map(max, extent, job.layout.extent))
            padding = 0 if self._is_ragged else new_rows * math.prod(new_extent) - new_elements
            if padding > _allowed_padding(new_elements, max_padding):
                was_padding_the_limit = True
            elif (
                new_rows <= max_rows
                and self._size(first, new_rows, new_elements, new_extent) <= self.max_elements
            ):
                batch.append(job)
                rows, elements, extent = new_rows, new_elements, new_extent
        return batch, was_padding_the_limit

    def _size(self, first: Job | Request, rows: int, elements: int, extent: tuple[int, ...]) -> int:
        if self._is_ragged:
            return elements + (self.padded_rows(rows) - rows) * first.layout.length
        return self.padded_rows(rows) * math.prod(extent)


def _allowed_padding(elements: int, max_padding: float) -> float:
    return min(max_padding, max(_HARMLESS_PADDING_ELEMENTS, _MAX_PADDING_RATIO * elements))
