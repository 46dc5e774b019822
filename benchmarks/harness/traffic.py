"""A light load generator for callers who arrive at planned times, loop, or hang up.

It has its own small loop because asyncio's and uvloop's timers round to milliseconds, which would
bunch the arrivals and blur latencies of about a millisecond. Times are seconds from the start of `run`.
"""

import gc
import heapq
import itertools
import random
import select
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import httptools

from benchmarks.harness.wire import HOST, through_proxy

_NO_REPLY_S = 60.0
_TOLERATED_LAG_S = 0.02


@dataclass(slots=True)
class Call:
    request: bytes
    planned_at: float
    ended_at: float = 0.0
    status: int = 0  # 0 if either side hung up
    body: bytes = b""

    @property
    def latency_s(self) -> float:
        """From the planned time, so that a late generator can't flatter the server."""
        return self.ended_at - self.planned_at


def random_arrivals(per_s: float, seconds: float, seed: int = 0) -> Iterator[float]:
    draw = random.Random(seed).expovariate
    times = itertools.accumulate(draw(per_s) for _ in itertools.count())
    return itertools.takewhile(lambda at: at < seconds, times)


class _Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((HOST, port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.parser = httptools.HttpResponseParser(self)
        self.call: Call | None = None
        self.then: Callable[[], None] | None = None

    def on_body(self, body: bytes) -> None:
        assert self.call
        self.call.body += body

    def on_message_complete(self) -> None:
        assert self.call
        self.call.status = self.parser.get_status_code()


class Traffic:
    """Plan callers with `arrive` and `loop`, then `run`. The lists they return fill as it runs."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._poller = select.epoll()
        self._connections: dict[int, _Connection] = {}
        self._idle: list[_Connection] = []
        self._started_at = 0.0

    def open_connections(self, count: int) -> None:
        """Fills the pool beforehand, so that a run doesn't start with a storm of connecting."""
        self._idle += [self._connect() for _ in range(count)]
        time.sleep(0.2)  # for the server to accept them

    def arrive(self, request: bytes, times: Iterable[float], patience_s: float | None = None) -> list[Call]:
        """Open loop: each call is sent at its time, whatever became of the others."""
        calls = [Call(request, at) for at in times]
        for call in calls:
            self._at(call.planned_at, partial(self._send, call, patience_s=patience_s))
        return calls

    def loop(self, requests: Iterator[bytes], callers: int, seconds: float) -> list[Call]:
        """Closed loop: each caller sends the next request as soon as its last is answered."""
        calls = []

        def call_again() -> None:
            if (now := self._now()) < seconds:
                calls.append(Call(next(requests), now))
                self._send(calls[-1], then=call_again)

        for _ in range(callers):
            self._at(0, call_again)
        return calls

    def run(self) -> None:
        """Returns when every call has ended."""
        gc.disable()  # a collection would stall the arrivals
        self._started_at = time.perf_counter()
        lag_s = 0.0
        try:
            while self._timers or len(self._idle) < len(self._connections):
                self._receive_until_next_timer()
                # Few at a time: replies free connections, and unread ones would have new ones opened.
                for _ in range(16):
                    if not self._timers or self._timers[0][0] > (now := self._now()):
                        break
                    planned_at, _, action = heapq.heappop(self._timers)
                    lag_s = max(lag_s, now - planned_at)
                    action()
        finally:
            gc.enable()
            for connection in list(self._connections.values()):
                self._close(connection)
            self._poller.close()
        if lag_s > _TOLERATED_LAG_S:
            print(
                f"The load generator fell {lag_s:.3f} s behind, which counts against the server.",
                file=sys.stderr,
            )

    def _now(self) -> float:
        return time.perf_counter() - self._started_at

    def _at(self, at: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (at, next(self._order), action))

    def _receive_until_next_timer(self) -> None:
        wait_s = max(0, self._timers[0][0] - self._now()) if self._timers else _NO_REPLY_S
        # select takes microseconds, where epoll takes milliseconds.
        if not select.select([self._poller], [], [], wait_s)[0] and not self._timers:
            raise TimeoutError(f"The server has answered nothing for {_NO_REPLY_S} s.")
        for descriptor, _ in self._poller.poll(0):
            self._receive(self._connections[descriptor])

    def _send(
        self, call: Call, patience_s: float | None = None, then: Callable[[], None] | None = None
    ) -> None:
        connection = self._idle.pop() if self._idle else self._connect()
        connection.call, connection.then = call, then
        if patience_s is not None:
            self._at(call.planned_at + patience_s, partial(self._give_up, connection, call))
        try:
            connection.socket.sendall(through_proxy(call.request))
        except ConnectionError:
            self._end_call(connection)

    def _connect(self) -> _Connection:
        connection = _Connection(self._port)
        self._connections[connection.socket.fileno()] = connection
        self._poller.register(connection.socket, select.EPOLLIN)
        return connection

    def _receive(self, connection: _Connection) -> None:
        try:
            data = connection.socket.recv(2**16)
        except ConnectionError:
            data = b""
        if connection.call is None:  # the server has closed an idle connection
            self._idle.remove(connection)
            self._close(connection)
            return
        connection.parser.feed_data(data)
        if connection.call.status or not data:
            self._end_call(connection)

    def _give_up(self, connection: _Connection, call: Call) -> None:
        if connection.call is call:
            self._end_call(connection)

    def _end_call(self, connection: _Connection) -> None:
        call, connection.call = connection.call, None
        assert call
        call.ended_at = self._now()
        if call.status:
            self._idle.append(connection)
        else:
            self._close(connection)
        if connection.then:
            connection.then()

    def _close(self, connection: _Connection) -> None:
        del self._connections[connection.socket.fileno()]
        connection.socket.close()
