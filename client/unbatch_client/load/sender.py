"""Carries requests to the server, one per connection at a time, and never retries.

A request is known by the time it was planned for. If no connection is free it waits for one, and
that wait is part of its latency. Callbacks take the place of tasks, which would halve the top rate.
"""

import asyncio
import functools
import itertools
from collections import deque
from collections.abc import Callable
from time import perf_counter

import httpx

from unbatch_client.deadline import CONNECT_TIMEOUT_S
from unbatch_client.load.recorder import Recorder
from unbatch_client.load.streams import StreamWatch
from unbatch_client.load.workload import Workload
from unbatch_client.transport.async_connection import AsyncConnection, Outcome
from unbatch_client.transport.messages import Reply

MAX_WAITING = 100_000
# Without this pause, looping callers would spin on a server that is down.
FAILED_CONNECT_PAUSE_S = 0.05


class Sender:
    def __init__(self, workload: Workload, recorder: Recorder, max_connections: int) -> None:
        self.on_request_ended: Callable[[], None] = lambda: None
        self._endpoint = workload.endpoint
        self._samples = itertools.cycle(enumerate(workload.requests))
        self._is_streamed = workload.is_streamed
        self._recorder = recorder
        self._max_connections = max_connections
        self._idle: list[AsyncConnection] = []
        self._busy: dict[AsyncConnection, float] = {}  # with its request's planned time
        self._connecting: set[asyncio.Task[None]] = set()
        self._waiting: deque[float] = deque()

    @property
    def unfinished(self) -> int:
        return len(self._busy) + len(self._waiting)

    async def connect_ahead(self, count: int) -> None:
        """Opens connections before the run, so that the first requests don't measure handshakes."""
        await asyncio.gather(*(self._connect() for _ in range(min(count, self._max_connections))))

    def submit(self, planned_at: float) -> None:
        while self._idle:
            connection = self._idle.pop()
            if connection.is_reusable():
                self._send(connection, planned_at)
                return
        if len(self._waiting) >= MAX_WAITING:
            self._record_stranded(waited_ms=None)
            return
        self._waiting.append(planned_at)
        self._connect_if_needed()
        self._recorder.waited_for_connection += len(self._waiting) > len(self._connecting)

    def give_up(self, planned_before: float, kind: str, example: str) -> None:
        """Ends the unfinished requests that were planned before the given time, as errors."""
        now = perf_counter()
        ended = []
        for connection, planned_at in list(self._busy.items()):
            if planned_at < planned_before:
                connection.close()
                ended.append(self._busy.pop(connection))
        while self._waiting and self._waiting[0] < planned_before:
            ended.append(self._waiting.popleft())
        for planned_at in ended:
            self._recorder.error(kind, example, waited_ms=(now - planned_at) * 1000)
            self.on_request_ended()
        self._connect_if_needed()

    def drop_waiting(self) -> None:
        now = perf_counter()
        while self._waiting:
            self._record_stranded(waited_ms=(now - self._waiting.popleft()) * 1000)

    def close(self) -> None:
        self._waiting.clear()
        for task in self._connecting:
            task.cancel()
        for connection in [*self._idle, *self._busy]:
            connection.close()

    def _record_stranded(self, waited_ms: float | None) -> None:
        self._recorder.error("backed_up", "No connection came free for it.", waited_ms=waited_ms)

    def _send(self, connection: AsyncConnection, planned_at: float) -> None:
        sample, request = next(self._samples)
        self._busy[connection] = planned_at
        watch = self._watch(connection, planned_at) if self._is_streamed else None
        connection.send([request], functools.partial(self._finish, connection, sample, watch))

    def _watch(self, connection: AsyncConnection, planned_at: float) -> StreamWatch:
        watch = StreamWatch(self._recorder.chunks)
        connection.reader.stream_to(
            lambda data: watch.feed(data, (connection.last_heard_at - planned_at) * 1000)
        )
        return watch

    def _finish(
        self, connection: AsyncConnection, sample: int, watch: StreamWatch | None, outcome: Outcome
    ) -> None:
        latency_ms = (connection.last_heard_at - self._busy.pop(connection)) * 1000
        if watch:
            outcome = watch.outcome(outcome)
        if isinstance(outcome, Reply):
            self._recorder.reply(sample, outcome, latency_ms, watch.first_chunk_ms if watch else None)
        else:
            self._recorder.error("connection", f"{outcome}.")
        self._offer(connection)
        self.on_request_ended()

    def _offer(self, connection: AsyncConnection) -> None:
        """Gives a free connection to the request that has waited longest, or keeps it for the next."""
        if not connection.is_reusable():
            self._connect_if_needed()
        elif self._waiting:
            self._send(connection, self._waiting.popleft())
        else:
            self._idle.append(connection)

    def _connect_if_needed(self) -> None:
        room = self._max_connections - len(self._busy)
        while len(self._connecting) < min(len(self._waiting), room):
            task = asyncio.create_task(self._connect())
            self._connecting.add(task)
            task.add_done_callback(self._connect_ended)

    def _connect_ended(self, task: asyncio.Task[None]) -> None:
        self._connecting.remove(task)
        self._connect_if_needed()

    async def _connect(self) -> None:
        try:
            self._offer(await AsyncConnection.open(self._endpoint, CONNECT_TIMEOUT_S))
        except httpx.ConnectError as error:
            await asyncio.sleep(FAILED_CONNECT_PAUSE_S)
            if self._waiting:
                self._waiting.popleft()
                self._recorder.error("connection", f"Can't connect: {error}.")
                self.on_request_ended()
