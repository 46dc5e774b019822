"""Drives a queue of batches on the event loop. Batch and BatchFunction differ in how a batch starts."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial
from typing import Generic, TypeVar

from unbatch.core.futures import Futures
from unbatch.core.timing import Alarm, clock_of
from unbatch.ops.batch_queue import BatchQueue, Request
from unbatch.ops.options import BatchOptions

Reply = TypeVar("Reply")


class Batcher(ABC, Generic[Reply]):
    def __init__(self, options: BatchOptions, on_idle: Callable[[], object]) -> None:
        self._options = options
        self._on_idle = on_idle
        self._clock = clock_of(asyncio.get_running_loop())
        self._queue = BatchQueue(options)
        self._replies: Futures[Reply] = Futures(on_abandoned=self._withdraw)
        self._alarm = Alarm(self._start_due_batches)
        self._running: set[asyncio.Task[None]] = set()

    def submit(self, request: Request) -> list[asyncio.Future[Reply]]:
        """A future for each part of the request. Cancelling one takes its part out of the queue."""
        try:
            parts = self._queue.add(request, self._clock())
            futures = [self._replies.wait(part.id, deadline=math.inf) for part in parts]
            # Only full batches start here. Even with no timeout, a batch waits for the loop's next
            # turn, so that callers who start together are batched together.
            self._start_batches(due_by=-math.inf)
            return futures
        finally:
            self._plan_next()

    @abstractmethod
    def _start(self, requests: list[Request]) -> None:
        """Sees to it that each request gets a reply. Work that goes on is kept in `_running`."""

    def _start_due_batches(self) -> None:
        self._start_batches(due_by=self._clock())
        self._plan_next()

    def _start_batches(self, due_by: float) -> None:
        while self._has_free_slot() and self._queue.due_at() <= due_by:
            self._start(self._queue.take(self._clock()))

    def _withdraw(self, id: int, cancelled: bool) -> None:
        self._queue.remove(id)
        self._plan_next()

    def _plan_next(self) -> None:
        if not self._queue and not self._running:
            self._alarm.close()
            self._on_idle()
        elif self._has_free_slot():
            self._alarm.set(self._queue.due_at())
        else:
            self._alarm.clear()

    def _has_free_slot(self) -> bool:
        return len(self._running) < self._options.max_running_batches


class Batchers(Generic[Reply]):
    """The queues under one shared name. A queue exists only while it has work."""

    def __init__(self, kind: type[Batcher[Reply]], options: BatchOptions) -> None:
        self._kind = kind
        self._options = options
        self._busy: dict[Hashable, Batcher[Reply]] = {}

    def submit(self, queue: Hashable, request: Request) -> list[asyncio.Future[Reply]]:
        if queue not in self._busy:
            self._busy[queue] = self._kind(self._options, on_idle=partial(self._busy.pop, queue))
        return self._busy[queue].submit(request)
