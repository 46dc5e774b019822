"""HTTP/1.1 requests and replies, and the parser of replies. Nothing here does I/O."""

import math
from collections.abc import Callable
from typing import Any

import httptools
import httpx
import msgspec

from unbatch_client.wire.codec import Buffer

# Copying a smaller body costs less than a second write would.
_MAX_JOINED_BYTES = 1 << 17


class Request(msgspec.Struct):
    method: str
    url: httpx.URL
    head: bytes  # the request line, the headers and the empty line
    body: list[Buffer]  # a large part is a view of the caller's array
    is_streamed: bool = False  # the body of a 200 is wanted piece by piece
    give_up_at: float = math.inf  # on the monotonic clock

    def __bytes__(self) -> bytes:
        return b"".join([self.head, *self.body])

    def writes(self) -> list[Buffer]:
        """The request in as few pieces as it takes without copying a large array."""
        if sum(map(len, self.body)) < _MAX_JOINED_BYTES:
            return [bytes(self)]
        return [self.head + self.body[0], *self.body[1:]]


class Reply(msgspec.Struct):
    status: int
    headers: dict[bytes, bytes]  # by lower-case name
    body: bytes
    keep_alive: bool
    # A streamed body, as a generator or an async generator of bytes. It frees the connection when it ends.
    pieces: Any = None


class ReplyReader:
    """Assembles the replies of one connection. httptools calls the `on_` methods."""

    def __init__(self) -> None:
        self.streamed_head: Reply | None = None  # see `stream_to`
        self._on_piece: Callable[[bytes], None] | None = None
        self._parser = httptools.HttpResponseParser(self)
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._has_begun = False
        self._reply: Reply | None = None

    def stream_to(self, on_piece: Callable[[bytes], None]) -> None:
        """If the next reply is a 200, its head goes to `streamed_head` and its body to `on_piece`."""
        self._on_piece, self.streamed_head = on_piece, None

    def feed(self, data: Buffer) -> Reply | None:
        """Returns the reply, if `data` completes it."""
        self._has_begun = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise httpx.RemoteProtocolError(f"The reply is not HTTP ({error})") from None
        reply, self._reply = self._reply, None
        return reply

    def feed_end(self) -> Reply:
        """Takes the end of the connection, which completes a reply of no stated length. Otherwise raises."""
        if not self._has_begun:
            raise httpx.ReadError("The connection closed before any reply")
        if not self._chunks or self._headers.keys() & {b"content-length", b"transfer-encoding"}:
            raise httpx.RemoteProtocolError("The connection closed in the middle of the reply")
        return Reply(self._parser.get_status_code(), self._headers, b"".join(self._chunks), keep_alive=False)

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        # A proxy may add a Server-Timing line of its own.
        self._headers[name] = self._headers[name] + b", " + value if name in self._headers else value

    def on_headers_complete(self) -> None:
        if self._on_piece and self._parser.get_status_code() == 200:
            self.streamed_head = Reply(200, self._headers, b"", keep_alive=False)

    def on_body(self, chunk: bytes) -> None:
        if self._on_piece and self.streamed_head:
            self._on_piece(chunk)
        else:
            self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:  # a 1xx only announces the real reply
            body, self._on_piece = b"".join(self._chunks), None
            self._reply = Reply(status, self._headers, body, self._parser.should_keep_alive())
        self._headers, self._chunks, self._has_begun = {}, [], False
