"""HTTP/1.1 messages as bytes, without I/O."""

from collections.abc import Callable

import httptools
import httpx


def write_request(request: httpx.Request) -> bytes:
    start_line = b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)
    headers = [b"%b: %b" % header for header in request.headers.raw]
    return b"\r\n".join([start_line, *headers, b"", request.content])


class Reply:
    """A response as it came. The load tester can't afford an httpx.Response for each."""

    __slots__ = ("body", "headers", "keep_alive", "status")

    def __init__(self, status: int, headers: dict[bytes, bytes], body: bytes, keep_alive: bool) -> None:
        self.status = status
        self.headers = headers  # by lower-case name
        self.body = body
        self.keep_alive = keep_alive

    def to_httpx(self) -> httpx.Response:
        return httpx.Response(self.status, headers=self.headers, stream=httpx.ByteStream(self.body))


class ReplyReader:
    """Assembles the replies of one connection. httptools calls the `on_` methods."""

    def __init__(self) -> None:
        self.on_piece: Callable[[bytes], None] | None = None  # takes the body of a 200 as it comes
        self._parser = httptools.HttpResponseParser(self)
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._has_begun = False
        self._reply: Reply | None = None

    def feed(self, data: bytes) -> Reply | None:
        """The reply, if `data` completes it."""
        self._has_begun = True
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            raise httpx.RemoteProtocolError(f"The reply is not HTTP ({error})") from None
        reply, self._reply = self._reply, None
        return reply

    def feed_end(self) -> Reply:
        """The reply that ends with the connection, as one without a stated length does."""
        if not self._has_begun:
            raise httpx.ReadError("The connection closed before any reply")
        if not self._chunks or self._headers.keys() & {b"content-length", b"transfer-encoding"}:
            raise httpx.RemoteProtocolError("The connection closed in the middle of the reply")
        return Reply(self._parser.get_status_code(), self._headers, b"".join(self._chunks), keep_alive=False)

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        # A proxy may add a Server-Timing line of its own.
        self._headers[name] = self._headers[name] + b", " + value if name in self._headers else value

    def on_body(self, chunk: bytes) -> None:
        if self.on_piece and self._parser.get_status_code() == 200:
            self.on_piece(chunk)
        else:
            self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:  # a 1xx only announces the real reply
            self._reply = Reply(
                status, self._headers, b"".join(self._chunks), self._parser.should_keep_alive()
            )
        self._headers, self._chunks, self._has_begun = {}, [], False
