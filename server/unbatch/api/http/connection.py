"""One HTTP connection.

Its requests are answered one at a time, in order. The next one starts only when the client is reading
its replies, and a request whose client has gone is cancelled at once. Nothing here starts a timer or
a task: the listener calls `check_progress` on every connection, a few times a second.
"""

import asyncio
import enum
import time
from collections import deque
from collections.abc import Callable
from typing import cast

from unbatch.api.http.chunked import ChunkedReply
from unbatch.api.http.direct_reads import DirectReads
from unbatch.api.http.exchange import SMALL_BYTES, Exchange, reply_parts
from unbatch.api.http.messages import Body, error_reply
from unbatch.api.http.reader import RequestReader
from unbatch.api.http.shortcut import Shortcut
from unbatch.api.http.site import Site
from unbatch_client.errors import Unavailable, UnbatchError
from unbatch_client.wire.codec import Buffer

_SLOWEST_UPLOAD_BYTES_PER_S = 1024
_DISCARD_S = 5.0
_PROBE_WAIT_S = 0.5
_BYTES_BETWEEN_PAUSES = 2**22
_CHUNKED_COST = 32  # a body in tiny chunks takes this many times as long to read


class UploadStalled(UnbatchError):
    status = 408


class State(enum.Enum):
    SERVING = enum.auto()
    REFUSING = enum.auto()  # it sent what we can't take, and is told so after its earlier replies
    DISCARDING = enum.auto()  # it has been told, and whatever it still sends is dropped


class Connection(asyncio.Protocol):
    _on_backlog: Callable[[bool], None] | None = None  # while a reply is streamed

    def __init__(self, site: Site, open_connections: "set[Connection]") -> None:
        self._site = site
        self._turn = site.turn
        self._open_connections = open_connections
        self._reader = RequestReader(site, self)
        self.data_received = Shortcut(site, self, self._reader).feed  # type: ignore[method-assign]
        self._state = State.SERVING
        self._refusal: tuple[Exchange, UnbatchError] | None = None  # while REFUSING
        self._current: Exchange | None = None  # the one being answered, or just answered
        self._waiting: deque[Exchange] = deque()  # read, behind the current one
        self._unsent_bytes = 0  # non-zero while the client is behind in reading
        self._unpaused_bytes = 0  # of large reads, since others last had a turn
        # For check_progress.
        self._has_progressed = self._has_replied = False
        self._opened_at = self._progressed_at = time.monotonic()
        self._last_backlog = 0

    @property
    def peer(self) -> str:
        address = self._transport.get_extra_info("peername")
        return address[0] if isinstance(address, tuple) else "-"

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.write = self._transport.write
        self._open_connections.add(self)
        if self._site.is_draining:
            self.close_after_reply()
        if len(self._open_connections) > (limit := self._site.settings.max_connections):
            # It may be a health probe, so it gets a moment to say what it wants.
            self._reader.rules.close_after_next(
                Unavailable(f"The server has max_connections ({limit}) open already.")
            )

    def connection_lost(self, exc: Exception | None) -> None:
        self._open_connections.discard(self)
        self._reader.close()
        del self.data_received  # it refers back to us, and collections are rare
        self._on_backlog = None
        self._count_unsent(0)
        exchanges = [self._current, *self._waiting] if self._current else [*self._waiting]
        self._state, self._current, self._refusal = State.DISCARDING, None, None
        self._waiting.clear()
        for exchange in exchanges:
            self._site.budget.release(exchange)
            exchange.abandon()

    def on_request(self, exchange: Exchange) -> None:
        current = self._current
        if (current and current.connection) or self._waiting or self._unsent_bytes:
            self._waiting.append(exchange)
            self._advance()
        else:
            self._current, exchange.connection = exchange, self
            self._turn.exchanges.append(exchange)

    def on_partial_read(self, nbytes: int) -> None:
        self._has_progressed = True
        if self._reader.wants_continue:
            self._advance()
        body, transport = self._reader.body, self._transport
        if not body or transport.is_closing():
            return
        if nbytes > SMALL_BYTES and self._site.scheme == "http" and transport.get_protocol() is self:
            transport.set_protocol(DirectReads(self, self._reader))
        # Left alone, the loop reads 32 times from one socket before it looks at the next.
        self._unpaused_bytes += nbytes if body.declared_bytes else nbytes * _CHUNKED_COST
        if self._unpaused_bytes > _BYTES_BETWEEN_PAUSES:
            self._unpaused_bytes = 0
            transport.pause_reading()
            asyncio.get_running_loop().call_soon(self._advance)

    def on_bad_request(self, error: UnbatchError) -> None:
        self._state, self._refusal = State.REFUSING, (self._reader.stop(), error.with_traceback(None))
        self._advance()

    def write_and_go_on(self, exchange: Exchange, status: int, header_lines: bytes, body: Body) -> None:
        """For `Exchange.reply`, when there is more to do than `write`."""
        self._write_last(exchange, reply_parts(exchange, status, header_lines, body))

    def open_stream(
        self, exchange: Exchange, header_lines: bytes, on_backlog: Callable[[bool], None]
    ) -> ChunkedReply:
        self._on_backlog = on_backlog
        has_chunks = not exchange.is_last or self._reader.http_version != "1.0"
        return ChunkedReply(exchange, header_lines, self._transport, self._write_last, has_chunks=has_chunks)

    def _write_last(self, exchange: Exchange, parts: list[Buffer]) -> None:
        self._site.budget.release(exchange)
        self._current, self._has_progressed, self._has_replied = None, True, True
        self._on_backlog = None
        self._transport.writelines(parts)
        if not exchange.is_last:
            self._advance()
        elif self._state is not State.DISCARDING:
            self._transport.close()

    def pause_writing(self) -> None:
        self._count_unsent(max(1, self._transport.get_write_buffer_size()))

    def resume_writing(self) -> None:
        self._count_unsent(0)
        self._advance()

    def close_after_reply(self) -> None:
        self._reader.rules.close_after_next()
        if self._current:
            self._current.is_plain, self._current.is_last = False, True

    def shutdown(self) -> None:
        """The server is stopping. A busy connection closes after its reply instead."""
        self._note_reply()
        if not self._current:
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def check_progress(self, now: float, stall_timeout_s: float) -> None:
        """Ends the connection if it is stalled, or has been idle for too long."""
        self._note_reply()
        backlog, reader = self._transport.get_write_buffer_size(), self._reader
        if self._has_progressed or backlog != self._last_backlog:
            self._has_progressed, self._last_backlog, self._progressed_at = False, backlog, now
        quiet_s = now - self._progressed_at
        if backlog:
            if quiet_s > stall_timeout_s:
                self._transport.abort()
        elif self._current:
            return
        elif reader.rules.no_room and self._state is State.SERVING:
            if now - self._opened_at > _PROBE_WAIT_S:
                self.on_bad_request(reader.rules.no_room)
        elif reader.started_at:
            # The second test catches a client that sends a byte now and then.
            earned_s = reader.body.nbytes / _SLOWEST_UPLOAD_BYTES_PER_S if reader.body else 0
            if max(quiet_s, now - reader.started_at - earned_s) > stall_timeout_s:
                self.on_bad_request(
                    UploadStalled(f"The request stalled for {stall_timeout_s:g} s before it was complete.")
                )
        elif quiet_s >= self._idle_limit_s():
            self._transport.close()

    def _count_unsent(self, nbytes: int) -> None:
        self._site.budget.recount(self._unsent_bytes, nbytes)
        self._unsent_bytes = nbytes
        if self._on_backlog:
            self._on_backlog(nbytes > 0)

    def _idle_limit_s(self) -> float:
        if self._state is State.DISCARDING:
            return 0 if self._reader.rules.no_room else _DISCARD_S  # then descriptors are what is scarce
        settings = self._site.settings
        return settings.keep_alive_seconds if self._has_replied else settings.stall_timeout_seconds

    def _note_reply(self) -> None:
        """A plain exchange doesn't say when it has been answered, so we look."""
        if self._current and not self._current.connection:
            self._current, self._has_progressed, self._has_replied = None, True, True

    def _advance(self) -> None:
        """Moves on to whatever waited for the last reply, and reads on unless requests are still waiting."""
        if self._transport.is_closing():
            return
        self._note_reply()
        if not self._current and not self._unsent_bytes:
            if self._waiting:
                self._current = exchange = self._waiting.popleft()
                exchange.connection = self
                exchange.is_last |= self._site.is_draining
                self._turn.begin()
                self._turn.exchanges.append(exchange)
            elif self._refusal:
                self._send_refusal(*self._refusal)
            elif self._reader.wants_continue:
                self._reader.wants_continue = False
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._current:
            self._current.is_plain = False  # so that we hear of its reply
        if self._waiting:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()

    def _send_refusal(self, exchange: Exchange, error: UnbatchError) -> None:
        self._state, self._refusal = State.DISCARDING, None
        exchange.connection, exchange.is_plain, exchange.is_last = self, False, True
        self._site.refusals_by_status[error.status] += 1
        self._site.observe(exchange)
        exchange.reply(*error_reply(error))
        # Closing while the client is still sending would reset the connection, and lose the reply.
        if self._transport.can_write_eof():
            self._transport.write_eof()
