"""One HTTP connection.

Its requests are answered one at a time, in order. The next one starts only when the client is reading
its replies, and a request whose client has gone is cancelled at once. Nothing here starts a timer or
a task: the listener calls `check_progress` on every connection, a few times a second.
"""

import asyncio
import enum
import time
from collections import deque
from http import HTTPStatus
from typing import cast

from unbatch.api.http.budget import SMALL_BYTES
from unbatch.api.http.direct_reads import DirectReads
from unbatch.api.http.exchange import Exchange
from unbatch.api.http.messages import Body, error_reply
from unbatch.api.http.reader import RequestReader
from unbatch.api.http.site import Site
from unbatch_client.errors import Unavailable, UnbatchError
from unbatch_client.wire.codec import Buffer

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}
_REPLY = b"%b\r\n%b%b%bcontent-length: %d\r\nx-request-id: %b\r\n\r\n%b"
_SLOWEST_UPLOAD_BYTES_PER_S = 1024
_DISCARD_S = 5.0
_READING_TURN_S = 0.002


class UploadStalled(UnbatchError):
    status = 408


class State(enum.Enum):
    SERVING = enum.auto()
    REFUSING = enum.auto()  # it sent what we can't take, and is told so after its earlier replies
    DISCARDING = enum.auto()  # it has been told, and whatever it still sends is dropped


class Connection(asyncio.Protocol):
    def __init__(self, site: Site, open_connections: "set[Connection]") -> None:
        self._site = site
        self._turn = site.turn
        self._open_connections = open_connections
        self._reader = RequestReader(site, self._on_request)
        self._state = State.SERVING
        self._refusal: tuple[Exchange, UnbatchError] | None = None  # while REFUSING
        self._current: Exchange | None = None  # the one being answered
        self._waiting: deque[Exchange] = deque()  # read, behind the current one
        self._unsent_bytes = 0  # non-zero while the client is behind in reading
        self._reading_s = 0.0  # spent on large reads since others last had a turn
        # For check_progress.
        self._progressed_at = time.monotonic()
        self._idle_limit_s = site.settings.stall_timeout_seconds
        self._last_backlog = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._open_connections.add(self)
        if len(self._open_connections) > (limit := self._site.settings.max_connections):
            self._refuse(Unavailable(f"The server has max_connections ({limit}) open already."))
            self._idle_limit_s = 0  # descriptors are what is scarce

    def connection_lost(self, exc: Exception | None) -> None:
        self._open_connections.discard(self)
        self._reader.close()
        self._site.budget.buffered_bytes -= self._unsent_bytes
        exchanges = [self._current, *self._waiting] if self._current else [*self._waiting]
        self._state, self._unsent_bytes, self._current, self._refusal = State.DISCARDING, 0, None, None
        self._waiting.clear()
        for exchange in exchanges:
            self._site.budget.release(exchange)
            exchange.abandon()

    def data_received(self, data: Buffer, is_in_place: bool = False) -> None:
        if self._state is not State.SERVING:
            return
        self._progressed_at = now = self._turn.began_at or self._turn.begin()
        try:
            if is_in_place or len(data) > SMALL_BYTES:
                self._read_much(data, now, is_in_place)
            else:
                self._reader.feed(data, now)
        except UnbatchError as error:
            self._refuse(error)
        if self._waiting or self._reader.wants_continue:
            self._advance()

    def pause_writing(self) -> None:
        self._unsent_bytes = max(1, self._transport.get_write_buffer_size())
        self._site.budget.buffered_bytes += self._unsent_bytes

    def resume_writing(self) -> None:
        self._site.budget.buffered_bytes -= self._unsent_bytes
        self._unsent_bytes = 0
        self._advance()

    def shutdown(self) -> None:
        """The server is stopping. A busy connection closes after its reply instead."""
        if self._current is None:
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def check_progress(self, now: float, stall_timeout_s: float) -> None:
        """Ends the connection if it is stalled, or has been idle for too long."""
        backlog, reader = self._transport.get_write_buffer_size(), self._reader
        if backlog != self._last_backlog:
            self._last_backlog, self._progressed_at = backlog, now
        quiet_s = now - self._progressed_at
        if backlog:
            if quiet_s > stall_timeout_s:
                self._transport.abort()
        elif self._current:
            return
        elif reader.started_at:
            # The second test catches a client that sends a byte now and then.
            earned_s = reader.body.nbytes / _SLOWEST_UPLOAD_BYTES_PER_S if reader.body else 0
            if max(quiet_s, now - reader.started_at - earned_s) > stall_timeout_s:
                self._refuse(
                    UploadStalled(f"The request stalled for {stall_timeout_s:g} s before it was complete.")
                )
        elif quiet_s > self._idle_limit_s:
            self._transport.close()

    def _on_request(self, exchange: Exchange) -> None:
        if self._current or self._waiting or self._unsent_bytes:
            self._waiting.append(exchange)
        else:
            self._current, exchange.write = exchange, self._write
            self._turn.exchanges.append(exchange)

    def _advance(self) -> None:
        """Moves on to whatever waited for the last reply, and reads on unless requests are still waiting."""
        if self._transport.is_closing():
            return
        if self._current is None and not self._unsent_bytes:
            if self._waiting:
                self._current = exchange = self._waiting.popleft()
                exchange.write = self._write
                self._turn.begin()
                self._turn.exchanges.append(exchange)
            elif self._refusal:
                self._send_refusal(*self._refusal)
            elif self._reader.wants_continue:
                self._reader.wants_continue = False
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._waiting:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()

    def _read_much(self, data: Buffer, now: float, is_in_place: bool) -> None:
        started_at, transport = time.monotonic(), self._transport
        if is_in_place:
            self._reader.feed_in_place(cast(memoryview, data), now)
        else:
            self._reader.feed(data, now)
        if transport.is_closing():
            return
        if self._site.scheme == "http" and transport.get_protocol() is self:
            transport.set_protocol(DirectReads(self, self._reader))
        # Left alone, the loop reads 32 times from one socket before it looks at the next.
        self._reading_s += time.monotonic() - started_at
        if self._reading_s > _READING_TURN_S:
            self._reading_s = 0.0
            transport.pause_reading()
            asyncio.get_running_loop().call_soon(self._advance)

    def _write(self, exchange: Exchange, status: int, header_lines: bytes, body: Body) -> None:
        site, transport = self._site, self._transport
        self._current = None
        if exchange.budgeted_bytes:
            site.budget.release(exchange)
        if transport.is_closing():
            return
        keep_alive = exchange.keep_alive and not site.is_draining
        if not keep_alive:
            header_lines += b"connection: close\r\n"
        if type(body) is bytes and len(body) < SMALL_BYTES:
            nbytes, start, rest = len(body), body, None
        else:
            rest = [body] if isinstance(body, bytes) else body
            nbytes, start = sum(map(len, rest)), b""
        if exchange.method == b"HEAD":
            start, rest = b"", None
        fields = (
            _STATUS_LINES[status],
            site.date_line,
            header_lines,
            exchange.cors_lines,
            nbytes,
            exchange.label,
            start,
        )
        if rest:
            transport.writelines([_REPLY % fields, *rest])
        else:
            transport.write(_REPLY % fields)

        self._progressed_at, self._idle_limit_s = time.monotonic(), site.keep_alive_s
        if self._state is State.DISCARDING:
            return
        if not keep_alive:
            transport.close()
        elif self._waiting or self._refusal or self._reader.wants_continue:
            self._advance()

    def _refuse(self, error: UnbatchError) -> None:
        self._state, self._refusal = State.REFUSING, (self._reader.abandon(), error.with_traceback(None))
        self._advance()

    def _send_refusal(self, exchange: Exchange, error: UnbatchError) -> None:
        self._state, self._refusal, exchange.keep_alive = State.DISCARDING, None, False
        self._site.refusals_by_status[error.status] += 1
        self._write(exchange, *error_reply(error))
        # Closing while the client is still sending would reset the connection, and lose the reply.
        self._idle_limit_s = _DISCARD_S
        if self._transport.can_write_eof():
            self._transport.write_eof()
