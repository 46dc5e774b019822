"""What fits in a batch, and how large a batch is once padded."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee

import msgspec

from unbatch.core.rows import allowed_size
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job

_LOOKAHEAD_BATCHES = 4
# Bounds the memory that padding can take before its cost is known.
_MAX_PADDING_RATIO = 3
_HARMLESS_PADDING_ELEMENTS = 2**16
_GAIN_WORTH_A_SPLIT = 0.05


class BatchLimits(msgspec.Struct):
    """What the scheduler has learned about one batch, beyond the settings. Sizes are in elements."""

    max_rows: int
    max_size: float  # a row that is larger still runs, alone
    overhead: float  # the elements that cost as much as another batch, and so the most padding worth having
    may_split: Callable[[Job], bool] | None = None  # whether a piece of this job may fill spare room


class Packer:
    def __init__(self, signature: Signature, settings: ModelSettings) -> None:
        self.max_elements = settings.max_batch_elements or math.inf
        self.shares_batches = True  # if not, each request runs whole, alone and without filler
        self._signature = signature
        self._allowed_sizes = () if signature.per_row else settings.allowed_batch_sizes
        self._keeps_arrival_order = settings.batch_timeout_micros is not None  # as TensorFlow does
        # A per-row model's strings aren't padded either, though its tensors are, on their way to it.
        self._is_ragged = bool(signature.ragged) or (signature.per_row and not signature.mixed_dims)
        self._lengths_differ = bool(signature.mixed_dims or signature.string_inputs)

    def padded_rows(self, rows: int) -> int:
        return (
            allowed_size(rows, self._allowed_sizes) if self._allowed_sizes and self.shares_batches else rows
        )

    def real_elements(self, batch: Sequence[Job | Request], rows: int) -> int:
        """Elements in a batch of so many rows, without padding and filler."""
        if not self._lengths_differ:
            return rows * batch[0].layout.length
        return sum([job.layout.rows * job.layout.length for job in batch])

    def size(self, batch: Sequence[Job | Request], rows: int = 0) -> int:
        """Elements that the model computes, padding and filler included. Passing `rows` saves a count."""
        rows = rows or sum([job.layout.rows for job in batch])
        if not self._lengths_differ:
            return self.padded_rows(rows) * batch[0].layout.length
        extent = tuple(map(max, zip(*[job.layout.extent for job in batch], strict=True)))
        return self._size(batch[0], rows, self.real_elements(batch, rows), extent)

    def rows_that_fit(self, length: int, max_rows: int) -> int:
        """How many rows of this length one batch can hold. Zero means that a row is over the budget."""
        if self.max_elements == math.inf:
            return max_rows
        rows = min(max_rows, int(self.max_elements) // length)
        if self.padded_rows(rows) * length <= self.max_elements:
            return rows
        return max((size for size in self._allowed_sizes if size <= rows), default=0)

    def size_if_one_batch(self, jobs: Sequence[Job], rows: int, limits: BatchLimits) -> int | None:
        """The size of these jobs, of so many rows in all, or None if they may not be one batch."""
        if not self.shares_batches or rows > limits.max_rows or len({job.layout.key for job in jobs}) > 1:
            return None
        size = self.size(jobs, rows)
        if self._lengths_differ:
            elements = self.real_elements(jobs, rows)
            if size - elements > _allowed_padding(elements, limits):
                return None
        return size if size <= self.max_elements and size <= limits.max_size else None

    def fill(self, candidates: Iterable[Job], limits: BatchLimits) -> list[Job]:
        """A batch led by the first candidate, or by a piece of it. All candidates have the same key."""
        window = _window(candidates, limits.max_rows)
        first = next(window, None)
        if first is None:
            return []
        if not self.shares_batches:
            return [first]
        fitting_rows = self._rows_within(first.layout.length, limits)
        if first.layout.rows > fitting_rows:
            return [first.piece(self._signature, 0, fitting_rows)]
        if self._lengths_differ:
            batch, left_out = self._fill_mixed(first, window, limits)
        else:
            batch, left_out = self._fill_alike(first, window, fitting_rows)
        return self._top_up(batch, left_out, limits) if left_out and limits.may_split else batch

    def _rows_within(self, length: int, limits: BatchLimits) -> int:
        """Like `rows_that_fit`, but also within the learned size, as far as the smallest batch allows."""
        rows = self.rows_that_fit(length, limits.max_rows)
        if self.padded_rows(rows) * length <= limits.max_size:
            return rows
        fewer = max(1, int(limits.max_size) // length)
        if sizes := self._allowed_sizes:
            fewer = max((size for size in sizes if size <= fewer), default=sizes[0])
        return min(rows, fewer)

    def _fill_alike(self, first: Job, others: Iterable[Job], max_rows: int) -> tuple[list[Job], list[Job]]:
        """The batch, and the jobs that had too many rows for it."""
        batch, room, left_out = [first], max_rows - first.layout.rows, []
        for job in others:
            if job.layout.rows <= room:
                batch.append(job)
                room -= job.layout.rows
            elif not room or self._keeps_arrival_order:
                break
            else:
                left_out.append(job)
        return batch, left_out

    def _fill_mixed(
        self, first: Job, window: Iterable[Job], limits: BatchLimits
    ) -> tuple[list[Job], list[Job]]:
        """The batch, and the jobs of several rows that are not in it."""
        first_look, others = tee(window)  # the batch is often full long before the window ends
        batch, was_padding_the_limit = self._grow(first, first_look, limits)
        if not was_padding_the_limit and not limits.may_split:
            return batch, []
        candidates = list(others)
        if was_padding_the_limit:
            candidates.sort(key=lambda other: abs(math.log(other.layout.length / first.layout.length)))
            batch, _ = self._grow(first, candidates, limits)
        taken = set(batch)
        return batch, [job for job in candidates if job.layout.rows > 1 and job not in taken]

    def _top_up(self, batch: list[Job], left_out: list[Job], limits: BatchLimits) -> list[Job]:
        """Fills the spare room with the start of another job, if that saves enough of a fixed cost."""
        length = max([job.layout.length for job in batch])
        fitting_rows = self._rows_within(length, limits)
        room = fitting_rows - sum([job.layout.rows for job in batch])
        if room / fitting_rows / (1 + fitting_rows * length / limits.overhead) < _GAIN_WORTH_A_SPLIT:
            return batch
        job = next(filter(limits.may_split, (job for job in left_out if job.layout.rows > room)), None)
        if not job:
            return batch
        fuller = [*batch, job.piece(self._signature, 0, room)]
        return fuller if self.size_if_one_batch(fuller, fitting_rows, limits) else batch

    def _grow(self, first: Job, others: Iterable[Job], limits: BatchLimits) -> tuple[list[Job], bool]:
        """Adds each request that keeps the batch within its limits. Says if padding ruled any out."""
        batch, rows, extent = [first], first.layout.rows, first.layout.extent
        elements, max_rows = rows * first.layout.length, limits.max_rows
        # Filler up to the smallest allowed size is computed whatever the learned limit.
        max_size = min(self.max_elements, max(limits.max_size, self.size([first])))
        was_padding_the_limit = False
        for job in others:
            if rows == max_rows:
                break
            new_rows, new_elements = rows + job.layout.rows, elements + job.layout.rows * job.layout.length
            new_extent = tuple(map(max, extent, job.layout.extent))
            padding = 0 if self._is_ragged else new_rows * math.prod(new_extent) - new_elements
            if padding > _allowed_padding(new_elements, limits):
                was_padding_the_limit = True
            elif new_rows <= max_rows and self._size(first, new_rows, new_elements, new_extent) <= max_size:
                batch.append(job)
                rows, elements, extent = new_rows, new_elements, new_extent
            elif self._keeps_arrival_order:
                break
        return batch, was_padding_the_limit

    def _size(self, first: Job | Request, rows: int, elements: int, extent: tuple[int, ...]) -> int:
        if self._is_ragged:
            return elements + (self.padded_rows(rows) - rows) * first.layout.length
        return self.padded_rows(rows) * math.prod(extent)


def _window(candidates: Iterable[Job], max_rows: int) -> Iterator[Job]:
    """A few batches' worth. A large job counts as a quarter of a batch, so that there is always a choice."""
    rows_left, most_counted = _LOOKAHEAD_BATCHES * max_rows, max(1, max_rows // 4)
    for job in candidates:
        yield job
        rows_left -= rows if (rows := job.layout.rows) < most_counted else most_counted
        if rows_left <= 0:
            return


def _allowed_padding(elements: int, limits: BatchLimits) -> float:
    return min(limits.overhead, max(_HARMLESS_PADDING_ELEMENTS, _MAX_PADDING_RATIO * elements))
