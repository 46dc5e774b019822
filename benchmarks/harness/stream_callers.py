"""Callers who each read a stream to its end, and then ask for another. They only count its events."""

import math
import select
import socket
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.harness.report import Figures
from benchmarks.harness.wire import HOST, Post, Refused

_EVENT, _LAST_CHUNK = b'"predictions"', b"\r\n0\r\n\r\n"


class _Caller:
    def __init__(self, connection: socket.socket, posts: Iterator[Post]) -> None:
        self._connection, self._posts = connection, posts
        self._ask()

    def read(self) -> tuple[int, float | None]:
        """How many events have come, and the wait for the first if it is among them."""
        data = self._connection.recv(2**16)
        if not data or not (self._tail or data.startswith(b"HTTP/1.1 200")):
            raise Refused(repr(data[:300]))
        count = (self._tail[1 - len(_EVENT) :] + data).count(_EVENT)
        wait_s = time.monotonic() - self._asked_at if count and self._is_waiting else None
        if self._is_waiting:
            # mosec holds its next write until this one is acknowledged, which Linux may put off for 40 ms.
            self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            self._is_waiting = not count
        self._tail = (self._tail + data)[-len(_EVENT) :]
        if self._tail.endswith(_LAST_CHUNK):
            self._ask()
        return count, wait_s

    def _ask(self) -> None:
        self._tail, self._is_waiting, self._asked_at = b"", True, time.monotonic()
        self._connection.sendall(bytes(next(self._posts)))


def read_streams(port: int, posts: Iterator[Post], callers: int, warm_up_s: float, seconds: float) -> Figures:
    """Chunks `per_s`, and the wait for a first chunk as `p50_ms` and `p99_ms`."""
    with ExitStack() as stack:
        poller, by_descriptor = stack.enter_context(select.epoll()), {}
        for _ in range(callers):
            connection = stack.enter_context(socket.create_connection((HOST, port)))
            poller.register(connection, select.EPOLLIN)
            by_descriptor[connection.fileno()] = _Caller(connection, posts)
        for duration_s in (warm_up_s, seconds):
            chunks, waits_s, ends_at = 0, [], time.monotonic() + duration_s
            while (left_s := ends_at - time.monotonic()) > 0:
                for descriptor, _ in poller.poll(left_s):
                    count, wait_s = by_descriptor[descriptor].read()
                    chunks += count
                    if wait_s:
                        waits_s.append(wait_s)
    # No stream may have begun in a short turn, if a server runs each batch to its end.
    percentiles = statistics.quantiles((waits_s or [math.nan]) * 2, n=100, method="inclusive")
    return {"per_s": chunks / seconds, "p50_ms": percentiles[49] * 1e3, "p99_ms": percentiles[98] * 1e3}
