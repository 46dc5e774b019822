"""A connection on an event loop, which reports by callback. AsyncClient and the load tester build on it."""

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import Self, TypeAlias, cast

import httpx

from unbatch_client.transport.endpoint import Endpoint
from unbatch_client.transport.messages import Reply, ReplyReader
from unbatch_client.wire.codec import Buffer

Outcome: TypeAlias = Reply | httpx.TransportError


class AsyncConnection(asyncio.Protocol):
    """Carries one request at a time."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self.last_heard_at = 0.0  # taken before parsing, so that a latency leaves that out
        self.reader = ReplyReader()
        self._on_outcome: Callable[[Outcome], None] | None = None

    @classmethod
    async def open(cls, endpoint: Endpoint, timeout_s: float) -> Self:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(timeout_s):
                _, connection = await (
                    loop.create_unix_connection(cls, endpoint.unix_socket)
                    if endpoint.unix_socket
                    else loop.create_connection(cls, endpoint.host, endpoint.port, ssl=endpoint.tls)
                )
        except OSError as error:
            raise httpx.ConnectError(str(error) or type(error).__name__) from error
        return connection

    def send(self, writes: list[Buffer], on_outcome: Callable[[Outcome], None]) -> None:
        """Calls `on_outcome` once, later, unless the connection is closed from this end first."""
        self._on_outcome = on_outcome
        for data in writes:
            if not self._transport.is_closing():  # as it is once a write has failed
                self._transport.write(data)

    def is_reusable(self) -> bool:
        return not self._transport.is_closing()

    def close(self) -> None:
        self._on_outcome = None
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # Below this mark, uvloop holds a write back until it has served every other connection.
        self._transport.set_write_buffer_limits(high=0)

    def data_received(self, data: bytes) -> None:
        self.last_heard_at = perf_counter()
        try:
            if reply := self.reader.feed(data):
                self._finish(reply, keep_open=reply.keep_alive)
        except httpx.TransportError as error:
            self._finish(error, keep_open=False)

    def connection_lost(self, exc: Exception | None) -> None:
        try:
            self._finish(self.reader.feed_end(), keep_open=False)
        except httpx.TransportError as error:
            self._finish(error, keep_open=False)

    def _finish(self, outcome: Outcome, keep_open: bool) -> None:
        on_outcome, self._on_outcome = self._on_outcome, None
        if not (keep_open and on_outcome) and self.is_reusable():
            self.close()
        if on_outcome:
            on_outcome(outcome)
