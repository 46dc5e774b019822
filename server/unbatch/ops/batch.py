"""Batch: concatenates the tensors of concurrent callers, and gives the batch to one of them.

The batch is not addressed to a caller in advance, because that caller could be cancelled between the
delivery and its waking, and take the batch with it. Instead all callers are woken, latest arrival
first, and the first to wake without having been cancelled gathers the batch for itself.
"""

from functools import partial
from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from unbatch.core.rows import BatchIndex, Tensor
from unbatch.ops.arguments import as_request
from unbatch.ops.batch_queue import Request, gather_requests
from unbatch.ops.batcher import Batcher, Batchers
from unbatch.ops.options import BatchKeywords, BatchOptions
from unbatch.ops.sharing import shared_state


class Batched(NamedTuple):
    """One caller gets the batch and an `[id, start, end]` row for each caller. The others get no rows."""

    batched_tensors: list[Tensor]
    batch_index: NDArray[np.int64]
    id: int


class Batch:
    """A batch closes when it is full, or `batch_timeout_micros` after its first caller arrived."""

    def __init__(self, **options: Unpack[BatchKeywords]) -> None:
        if unknown := options.keys() - BatchKeywords.__optional_keys__:
            raise TypeError(f"Batch has no option {min(unknown)!r}.")
        checked = BatchOptions(**options)
        self._queue = checked.batching_queue
        create = partial(Batchers, _WakingBatcher, checked)
        self._batchers = shared_state(Batch, checked.container, checked.shared_name, create)

    async def __call__(self, *in_tensors: Tensor) -> Batched:
        request = Request(as_request(in_tensors))
        if request.rows == 0:
            return _batched(list(request.tensors), [(request.id, 0, 0)], request.id)
        (reply,) = self._batchers().submit(self._queue, request)
        closed_batch = await reply
        return closed_batch.claim(request)


class _ClosedBatch:
    def __init__(self, requests: list[Request], options: BatchOptions) -> None:
        self._unclaimed = requests
        self._options = options

    def claim(self, request: Request) -> Batched:
        if not self._unclaimed:
            return _batched([tensor[:0] for tensor in request.tensors], [], request.id)
        # Those who arrived later were woken earlier, so they must have been cancelled.
        requests = self._unclaimed[: self._unclaimed.index(request) + 1]
        tensors, index = gather_requests(requests, self._options.allowed_batch_sizes)
        self._unclaimed = []
        return _batched(tensors, index, request.id)


class _WakingBatcher(Batcher[_ClosedBatch]):
    def _start(self, requests: list[Request]) -> None:
        closed_batch = _ClosedBatch(requests, self._options)
        for request in reversed(requests):
            self._replies.deliver(request.id, closed_batch)


def _batched(tensors: list[Tensor], index: BatchIndex, id: int) -> Batched:
    return Batched(tensors, np.array(index, np.int64).reshape(-1, 3), id)
