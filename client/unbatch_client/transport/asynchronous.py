"""The transport under AsyncClient."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator

import httpx

from unbatch_client.deadline import LONGEST_WAIT_S, connect_timeout_s
from unbatch_client.transport.async_connection import AsyncConnection, Outcome
from unbatch_client.transport.endpoint import Endpoint
from unbatch_client.transport.idle import IdleConnections
from unbatch_client.transport.messages import Reply, Request

MAX_UNREAD_BYTES = 1 << 16  # of a stream whose reader is busy. Past this, the server is made to wait.


class AwaitedConnection(AsyncConnection):
    """A connection on which one task waits, until a deadline.

    Setting and cancelling a timer would be a large part of a small call's cost. So the timer is left
    running between calls, and is set again only if it goes off too early or would go off too late.
    """

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._outcome: Outcome | None = None
        self._waiter: asyncio.Future[None] = self._loop.create_future()
        self._is_streamed = self._is_paused = False
        self._unread_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = self._give_up_at = math.inf

    def start(self, request: Request) -> None:
        if not self.is_reusable():
            raise httpx.ConnectError("The server closed the connection at once")
        self._is_streamed = request.is_streamed
        self.send(request.writes(), self._keep_outcome)

    def wait(self, give_up_at: float) -> asyncio.Future[None]:
        """Resolves when more of the reply has arrived, or the connection has ended."""
        self._give_up_at, self._waiter = give_up_at, self._loop.create_future()
        if give_up_at < self._timer_at:
            self._set_timer()
        self._unread_bytes = 0
        if self._is_paused:
            self._is_paused = False
            self._transport.resume_reading()
        return self._waiter

    def reply(self) -> Reply | None:
        """The reply, if it is complete. Raises the error of an exchange that failed."""
        if isinstance(self._outcome, Exception):
            raise self._outcome
        reply, self._outcome = self._outcome, None
        return reply

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._is_streamed and self._on_outcome and self._waiter.done():
            self._unread_bytes += len(data)
            if self._unread_bytes > MAX_UNREAD_BYTES:
                self._is_paused = True
                self._transport.pause_reading()
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._wake()
        if self._timer:
            self._timer.cancel()

    def _keep_outcome(self, outcome: Outcome) -> None:
        self._outcome = outcome

    def _wake(self) -> None:
        if not self._waiter.done():
            self._waiter.set_result(None)

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at = self._give_up_at
        self._timer = self._loop.call_later(self._give_up_at - time.monotonic(), self._check_deadline)

    def _check_deadline(self) -> None:
        self._timer_at = math.inf
        if self._waiter.done():
            return
        if time.monotonic() < self._give_up_at:
            self._set_timer()
        else:
            self._waiter.set_exception(httpx.ReadTimeout("No reply came in time"))


class AsyncTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle = IdleConnections[AwaitedConnection]()

    async def exchange(self, request: Request) -> Reply:
        """Returns the whole reply, or the head of a stream."""
        connection = self._idle.take() or await AwaitedConnection.open(
            self._endpoint, connect_timeout_s(request.give_up_at)
        )
        pieces: list[bytes] = []
        if request.is_streamed:
            connection.reader.stream_to(pieces.append)
        try:
            connection.start(request)
            while True:
                await connection.wait(request.give_up_at)
                if request.is_streamed and (head := connection.reader.streamed_head):
                    head.pieces = self._stream(connection, pieces)
                    return head
                if reply := connection.reply():
                    break
        except BaseException:
            connection.close()  # which also tells the server to drop the request
            raise
        self._idle.put(connection, reply)
        return reply

    async def aclose(self) -> None:
        self._idle.close()

    async def _stream(
        self, connection: AwaitedConnection, pieces: list[bytes]
    ) -> AsyncGenerator[bytes, None]:
        try:
            while True:
                if pieces:
                    data = b"".join(pieces)
                    pieces.clear()  # more may come while the reader is away
                    yield data
                elif end := connection.reply():
                    break
                else:
                    await connection.wait(time.monotonic() + LONGEST_WAIT_S)
        except BaseException:
            connection.close()
            raise
        self._idle.put(connection, end)
