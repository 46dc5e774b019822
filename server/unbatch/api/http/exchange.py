"""One request, together with the right to answer it."""

import logging
import operator
from collections.abc import Callable, Iterable
from email.utils import formatdate
from http import HTTPStatus
from typing import Protocol

from unbatch.api.http.messages import Body, HttpRequest
from unbatch_client.errors import UnbatchError
from unbatch_client.wire.codec import Buffer

log = logging.getLogger("unbatch")

SMALL_BYTES = 2**16  # a body up to this size is cheap to copy, and isn't counted against any budget
HUNG_UP = 499  # nginx's status for a request whose caller left
RPC = b"gRPC"  # the method of an exchange that came over gRPC. No HTTP request can have it.

_REPLY = b"%b%bcontent-length: %d\r\nx-request-id: %b\r\n\r\n%b"
_STATUS_LINES = {each.value: f"HTTP/1.1 {each.value} {each.phrase}\r\n".encode() for each in HTTPStatus}
_starts: dict[int, bytes] = {}  # each status line, with the date


def update_date() -> None:
    date_line = b"date: %b\r\n" % formatdate(usegmt=True).encode()
    _starts.update({status: line + date_line for status, line in _STATUS_LINES.items()})


update_date()


class ReplyStream(Protocol):
    """A reply that has begun, with status 200."""

    def write(self, body: Body) -> None: ...

    def end(self, body: Body, *, is_complete: bool) -> None: ...


class Writer(Protocol):
    """An HTTP connection, or a gRPC call."""

    @property
    def peer(self) -> str:
        """The caller's address."""

    @property
    def write(self) -> Callable[[bytes], None]:
        """Only for a plain exchange."""

    def write_and_go_on(self, exchange: "Exchange", status: int, header_lines: bytes, body: Body) -> None: ...

    def open_stream(
        self, exchange: "Exchange", header_lines: bytes, on_backlog: Callable[[bool], None]
    ) -> ReplyStream:
        """`on_backlog` hears when the client falls behind in reading, and when it has caught up."""


class Exchange(HttpRequest, gc=False, eq=False):
    """A reply can be written only through the exchange that it answers, and only the first one counts."""

    # The connection sets this when it is the exchange's turn. It is None again once answered or abandoned.
    connection: Writer | None = None
    # Whoever works on the exchange sets this.
    on_hang_up: "Callable[[Exchange], object] | None" = None
    # A plain exchange is a small POST with no rare header, after whose reply nothing remains to be done: no
    # budget to release, no request waiting, no closing. Whoever learns otherwise clears this, for good.
    is_plain: bool = True
    is_last: bool = False  # the connection closes after its reply
    cors_lines: bytes = b""
    budgeted_bytes: int = 0  # its share of max_buffered_bytes
    # For the access log and traces. An exchange that they observe is not plain.
    on_end: "Callable[[Exchange, int, bytes, Body | None], None] | None" = None  # a stream has no body
    model_labels: dict[str, str] | None = None

    def reply(self, status: int, header_lines: bytes, body: Body) -> None:
        reply_to_each([self], status, [header_lines], [body])

    def abandon(self) -> None:
        """The client has gone."""
        was_open, on_hang_up = self.connection is not None, self.on_hang_up
        self.connection = self.on_hang_up = None
        if was_open and on_hang_up:
            on_hang_up(self)
        if was_open and self.on_end:
            self.on_end(self, HUNG_UP, b"", b"")

    def explain(self, error: BaseException) -> UnbatchError:
        """What the client may be told. An error that we didn't raise on purpose goes to the log instead."""
        if isinstance(error, UnbatchError):
            return error
        label = self.label.decode()
        log.error("The server failed on request %r.", label, exc_info=error, extra={"request_id": label})
        return UnbatchError("The server failed on this request. Its log has the cause.")


def reply_to_each(
    exchanges: Iterable[Exchange], status: int, header_lines: Iterable[bytes], bodies: Iterable[Body]
) -> None:
    """Makes all the replies before it writes any, as Python that alternates with system calls runs slowly."""
    start, writes, texts = _starts[status], [], []
    for exchange, lines, body in zip(exchanges, header_lines, bodies, strict=True):
        connection = exchange.connection
        if connection is None:
            continue
        exchange.connection = None
        if exchange.is_plain and type(body) is bytes and (nbytes := len(body)) < SMALL_BYTES:
            writes.append(connection.write)
            texts.append(_REPLY % (start, lines, nbytes, exchange.label, body))
        else:
            exchange.on_hang_up = None
            connection.write_and_go_on(exchange, status, lines, body)
            if exchange.on_end:
                exchange.on_end(exchange, status, lines, body)
    list(map(operator.call, writes, texts))


def reply_parts(exchange: Exchange, status: int, header_lines: bytes, body: Body) -> list[Buffer]:
    parts = [body] if isinstance(body, bytes) else body
    head = _REPLY % (
        _starts[status],
        header_lines + _own_lines(exchange),
        sum(map(len, parts)),
        exchange.label,
        b"",
    )
    return [head] if exchange.method == b"HEAD" else [head, *parts]


def streamed_head(exchange: Exchange, header_lines: bytes) -> bytes:
    return b"%b%b%bx-request-id: %b\r\n\r\n" % (
        _starts[200],
        header_lines,
        _own_lines(exchange),
        exchange.label,
    )


def _own_lines(exchange: Exchange) -> bytes:
    return exchange.cors_lines + (b"connection: close\r\n" if exchange.is_last else b"")
