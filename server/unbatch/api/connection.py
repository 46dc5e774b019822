"""One HTTP connection. uvicorn listens, and makes one of these for each client (its `http=` option).

Requests are answered one at a time, in order. The next one starts only when the client is reading
its replies, and a request whose client has gone is cancelled at once. Nothing here starts a
timer or a task: the server calls `check_progress` on every connection, a few times a second.
"""

import asyncio
import time
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, cast

from unbatch.api.direct_reads import DirectReads
from unbatch.api.heads import Head
from unbatch.api.limits import UploadStalled
from unbatch.api.messages import Cancellable, HttpRequest, Reply, error_reply
from unbatch.api.reader import RequestReader, new_request_id
from unbatch_client.errors import Unavailable, UnbatchError

if TYPE_CHECKING:
    from uvicorn.server import ServerState

    from unbatch.api.gateway import Gateway

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}".encode() for status in HTTPStatus}
_HEAD = b"%b\r\n%b%bcontent-length: %d\r\nx-request-id: %b\r\n%b\r\n"
_JOINED_BYTES = 2**16
_SLOWEST_UPLOAD_BYTES_PER_S = 1024
_DISCARD_S = 5.0
_READING_TURN_S = 0.002


class Connection(asyncio.Protocol):
    def __init__(self, gateway: "Gateway", *, server_state: "ServerState", **_: Any) -> None:
        self._gateway = gateway
        self._limits = gateway.limits
        self._runs = gateway.runs
        self._connections = cast(set[Connection], server_state.connections)
        self._reader = RequestReader(gateway.limits)
        self._request: HttpRequest | None = None  # the one being answered
        self._work: Cancellable | None = None
        self._refusal: tuple[HttpRequest, UnbatchError] | None = None  # sent after the earlier replies
        self._discard_until: float | None = None
        self._is_reading = True
        self._reading_s = 0.0
        self._could_read_directly = gateway.scheme == "http"
        self._unsent_bytes = 0  # non-zero while the client is behind in reading
        self._last_backlog = 0
        self._progressed_at = time.monotonic()
        self._has_replied = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connections.add(self)
        if len(self._connections) > (limit := self._gateway.settings.max_connections):
            self._refuse(Unavailable(f"The server has max_connections ({limit}) open already."))
            self._discard_until = time.monotonic()  # descriptors are what is scarce
            self._advance()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._limits.buffered_bytes -= self._unsent_bytes
        self._unsent_bytes = 0
        self._reader.close()
        request, work = self._request, self._work
        self._request = self._work = self._refusal = None
        if request:
            self._limits.release(request)
        if work:
            work.cancel()

    def data_received(self, data: bytes) -> None:
        if self._refusal or self._discard_until:
            return
        self._progressed_at = now = time.monotonic()
        reader = self._reader
        is_idle = self._request is None and not self._unsent_bytes and not reader.complete
        if is_idle and (request := reader.read_if_simple(data, now)):
            self._request = request
            self._runs.add(self._start, request)
            return
        try:
            reader.feed(data, now)
        except UnbatchError as error:
            self._refuse(error)
        self._advance()
        if len(data) > _JOINED_BYTES:
            self._after_large_read(time.monotonic() - now)

    def pause_writing(self) -> None:
        self._unsent_bytes = max(1, self._transport.get_write_buffer_size())
        self._limits.buffered_bytes += self._unsent_bytes

    def resume_writing(self) -> None:
        self._limits.buffered_bytes -= self._unsent_bytes
        self._unsent_bytes = 0
        self._advance()

    def shutdown(self) -> None:
        """uvicorn calls this as it stops. A busy connection closes after its reply instead."""
        if self._request is None:
            self._transport.close()

    def abort(self) -> None:
        self._transport.abort()

    def check_progress(self, now: float, stall_timeout_s: float) -> None:
        """Ends the connection if it is stalled, or has been idle for too long."""
        backlog = self._transport.get_write_buffer_size()
        if backlog != self._last_backlog:
            self._last_backlog, self._progressed_at = backlog, now
        quiet_s, partial = now - self._progressed_at, self._reader.partial
        if backlog:
            if quiet_s > stall_timeout_s:
                self._transport.abort()
        elif self._request:
            return
        elif self._discard_until:
            if now > self._discard_until:
                self._transport.close()
        elif partial:
            # The second test catches a client that sends a byte now and then.
            earned_s = self._reader.body_bytes / _SLOWEST_UPLOAD_BYTES_PER_S
            if max(quiet_s, now - partial.arrived_at - earned_s) > stall_timeout_s:
                self._refuse(
                    UploadStalled(f"The request stalled for {stall_timeout_s:g} s before it was complete.")
                )
                self._advance()
        else:
            settings = self._gateway.settings
            if quiet_s > (
                settings.keep_alive_seconds if self._has_replied else settings.stall_timeout_seconds
            ):
                self._transport.close()

    def _advance(self) -> None:
        """Starts the next request, if it is its turn."""
        waiting = self._reader.complete
        if self._request is None and not self._unsent_bytes and not self._transport.is_closing():
            if waiting:
                self._request = waiting.popleft()
                self._start(self._request)
            elif self._refusal:
                self._send_refusal(*self._refusal)
            elif self._reader.wants_continue:
                self._reader.wants_continue = False
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._is_reading == bool(waiting) and not self._transport.is_closing():
            self._is_reading = not waiting
            (self._transport.pause_reading if waiting else self._transport.resume_reading)()

    def _start(self, request: HttpRequest) -> None:
        if self._request is request:  # or else the client has gone
            self._work = self._gateway.handle(request, self._respond_soon)

    def _after_large_read(self, reading_s: float) -> None:
        if self._transport.is_closing():
            return
        if self._could_read_directly:
            self._could_read_directly = False
            self._transport.set_protocol(DirectReads(self, self._reader, self._gateway.read_scratch))
        # Left alone, the loop reads 32 times from one socket before it looks at the next.
        self._reading_s += reading_s
        if self._reading_s > _READING_TURN_S and self._is_reading:
            self._reading_s, self._is_reading = 0.0, False
            self._transport.pause_reading()
            asyncio.get_running_loop().call_soon(self._advance)

    def _respond_soon(self, reply: Reply) -> None:
        self._runs.add(self._respond, reply)

    def _respond(self, reply: Reply) -> None:
        request = self._request
        if request is None:
            return  # the client has gone
        self._request = self._work = None
        if request.budgeted_bytes:
            self._limits.release(request)
        if self._transport.is_closing():
            return
        keep_alive = request.head.keep_alive and not self._gateway.is_draining
        self._write(request, reply, keep_alive)
        reader = self._reader
        if not keep_alive:
            self._transport.close()
        elif reader.complete or self._refusal or reader.wants_continue:
            asyncio.get_running_loop().call_soon(self._advance)

    def _write(self, request: HttpRequest, reply: Reply, keep_alive: bool) -> None:
        body, nbytes = reply.body, 0
        for chunk in body:
            nbytes += len(chunk)
        head = _HEAD % (
            _STATUS_LINES[reply.status],
            self._gateway.date_line,
            reply.header_lines,
            nbytes,
            request.id,
            b"" if keep_alive else b"connection: close\r\n",
        )
        if request.head.method == b"HEAD":
            self._transport.write(head)
        elif nbytes < _JOINED_BYTES:
            self._transport.write(b"".join([head, *body]))
        else:
            self._transport.writelines([head, *body])
        self._progressed_at = time.monotonic()
        self._has_replied = True

    def _refuse(self, error: UnbatchError) -> None:
        request = self._reader.abandon_partial() or HttpRequest(time.monotonic(), Head(), b"")
        request.id = request.id or new_request_id()
        self._refusal = request, error.with_traceback(None)

    def _send_refusal(self, request: HttpRequest, error: UnbatchError) -> None:
        self._refusal = None
        self._limits.refusals_by_status[error.status] += 1
        self._write(request, error_reply(error), keep_alive=False)
        # Closing while the client is still sending would reset the connection, and lose the reply.
        self._discard_until = self._discard_until or time.monotonic() + _DISCARD_S
        if self._transport.can_write_eof():
            self._transport.write_eof()
