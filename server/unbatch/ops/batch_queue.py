"""TensorFlow's queue of batches. It does no waiting: the time is passed in, in seconds.

Invariants:
- Requests leave in the order they came, and no batch in the queue is without one.
- Only the last batch is open to new requests. The others are due.
- The requests in a batch are alike, so that gathering them cannot fail for the fault of one.
- A request that is refused changes nothing.
"""

import itertools
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from unbatch.core.rows import BatchIndex, Tensor, allowed_size, filler, gather, index_rows, split_lengths
from unbatch.core.timing import batch_due_at
from unbatch.ops.arguments import Layout
from unbatch.ops.options import BatchOptions
from unbatch_client.errors import InvalidArgument, Unavailable

# One count for the process, because several Batch operations may feed one Unbatch.
_IDS = itertools.count(1)


class Request:
    """A caller's rows, or as many of them as fit in one batch."""

    def __init__(
        self, tensors: Sequence[Tensor], evaluate: Callable[[list[Tensor]], Awaitable[Any]] | None = None
    ) -> None:
        self.tensors = tensors
        self.evaluate = evaluate  # what BatchFunction does with the batch
        self.id = next(_IDS)
        self.rows = len(tensors[0])

    @property
    def layouts(self) -> list[Layout]:
        return list(map(Layout.of_row, self.tensors))

    def split(self, lengths: Sequence[int]) -> list["Request"]:
        pieces = [split_lengths(tensor, lengths) for tensor in self.tensors]
        return [Request(tensors, self.evaluate) for tensors in zip(*pieces, strict=True)]


def gather_requests(
    requests: Sequence[Request], allowed_batch_sizes: Sequence[int]
) -> tuple[list[Tensor], BatchIndex]:
    """The requests' tensors end to end, filled up to an allowed size, and their index."""
    index = index_rows((request.id for request in requests), (request.rows for request in requests))
    rows = index[-1][2]
    filler_rows = allowed_size(rows, allowed_batch_sizes) - rows if rows else 0
    first = next((request for request in requests if request.rows), requests[0])
    tensors = [
        gather([*(request.tensors[at] for request in requests), *filler(tensor, filler_rows)])
        for at, tensor in enumerate(first.tensors)
    ]
    return tensors, index


@dataclass(eq=False)
class _QueuedBatch:
    opened_at: float
    layouts: list[Layout]
    requests: dict[int, Request] = field(default_factory=dict)
    rows: int = 0

    def add(self, request: Request) -> None:
        self.requests[request.id] = request
        self.rows += request.rows

    def remove(self, id: int) -> None:
        self.rows -= self.requests.pop(id).rows


class BatchQueue:
    def __init__(self, options: BatchOptions) -> None:
        self._options = options
        self._batches: deque[_QueuedBatch] = deque()

    def __bool__(self) -> bool:
        return bool(self._batches)

    def due_at(self) -> float:
        """When the next batch should run: minus infinity if it is full, infinity if there is none."""
        if not self._batches:
            return math.inf
        batch = self._batches[0]
        is_full = len(self._batches) > 1 or batch.rows >= self._options.max_batch_rows
        return batch_due_at(batch.opened_at, is_full, self._options.batch_timeout_micros)

    def add(self, request: Request, now: float) -> list[Request]:
        """Queues the request, and returns the parts that it was queued as."""
        options = self._options
        if request.rows > options.max_request_rows:
            raise InvalidArgument(
                f"The request has {request.rows} rows, but max_batch_size is {options.max_request_rows}."
            )
        room = options.max_batch_rows - self._batches[-1].rows if self._batches else 0
        parts = self._cut(request, room)
        joins_open_batch = bool(self._batches) and parts[0].rows <= room
        if joins_open_batch and request.layouts != self._batches[-1].layouts:
            raise InvalidArgument(
                f"The request's rows are {request.layouts}, but it would join a batch whose rows are "
                f"{self._batches[-1].layouts}. Give each kind of request its own batching_queue."
            )
        overflow = parts[1:] if joins_open_batch else parts
        if len(self._batches) + len(overflow) > options.max_enqueued_batches:
            raise Unavailable(
                f"The queue has no room for {request.rows} more rows. Try again later, or raise "
                f"max_enqueued_batches, which is {options.max_enqueued_batches}."
            )

        if joins_open_batch:
            self._batches[-1].add(parts[0])
        for part in overflow:
            self._batches.append(_QueuedBatch(now, request.layouts))
            self._batches[-1].add(part)
        return parts

    def remove(self, id: int) -> None:
        """Does nothing if the request has left the queue."""
        for batch in self._batches:
            if id in batch.requests:
                batch.remove(id)
                if not batch.requests:
                    self._batches.remove(batch)
                return

    def take(self, now: float) -> list[Request]:
        """Removes the next batch."""
        batch = self._batches[0]
        requests = list(batch.requests.values())
        if self._options.batches_down and len(self._batches) == 1:
            requests = self._batch_down(requests, batch.rows)
        if len(requests) == len(batch.requests):
            self._batches.popleft()
            return requests

        # TensorFlow's estimate of when the first of those left behind arrived.
        fraction_taken = sum(request.rows for request in requests) / batch.rows
        batch.opened_at += (now - batch.opened_at) * fraction_taken
        for request in requests:
            batch.remove(request.id)
        return requests

    def _cut(self, request: Request, room: int) -> list[Request]:
        """A part that tops up the open batch, if it has room, then a part for each further batch."""
        limit = self._options.max_batch_rows
        first_cut = room or limit
        if not self._options.splits_requests or request.rows <= first_cut:
            return [request]
        cuts = [0, *range(first_cut, request.rows, limit), request.rows]
        return request.split([end - start for start, end in itertools.pairwise(cuts)])

    def _batch_down(self, requests: list[Request], rows: int) -> list[Request]:
        """The leading requests that make up the next allowed size down, or all if none do exactly."""
        smaller_sizes = [size for size in self._options.allowed_batch_sizes if size <= rows]
        ends = list(itertools.accumulate(request.rows for request in requests))
        if smaller_sizes and smaller_sizes[-1] != rows and smaller_sizes[-1] in ends:
            return requests[: ends.index(smaller_sizes[-1]) + 1]
        return requests
