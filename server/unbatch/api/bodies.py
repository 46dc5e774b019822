"""Collects a request's body as it arrives, within the limits."""

import httptools
import numpy as np

from unbatch.api.heads import BLANK_LINE, not_http
from unbatch.api.limits import Limits
from unbatch.api.messages import HttpRequest
from unbatch_client.codec import Buffer

_FIRST_CAPACITY_BYTES = 2**20  # more is set aside only for a client that has sent this much
_LARGEST_READ_BYTES = 2**20
_CHUNKED_HEAD = b"POST / HTTP/1.1\r\ntransfer-encoding: chunked" + BLANK_LINE


class SizedBody:
    """A body with a Content-Length."""

    def __init__(self, request: HttpRequest, limits: Limits, most_bytes: int) -> None:
        self.nbytes = 0
        self.is_complete = not most_bytes
        self._request = request
        self._limits = limits
        self._most_bytes = most_bytes
        self._buffer = np.empty(min(most_bytes, _FIRST_CAPACITY_BYTES), np.uint8).data

    def feed(self, data: bytes, start: int) -> int:
        """Takes what is the body's from `data[start:]`, and returns where that ended."""
        end = min(len(data), start + self._most_bytes - self.nbytes)
        self._append(memoryview(data)[start:end])
        self.is_complete = self.nbytes == self._most_bytes
        return end

    def space(self) -> memoryview | None:
        """Where the next bytes belong. Bytes that were read into it are not copied when they are fed."""
        self._make_room(self.nbytes + 1)
        return self._buffer[self.nbytes : self.nbytes + _LARGEST_READ_BYTES]

    def contents(self) -> Buffer:
        return self._buffer[: self.nbytes]

    def close(self) -> None:
        del self._buffer

    def _append(self, piece: memoryview) -> None:
        start, end = self.nbytes, self.nbytes + len(piece)
        if end > self._limits.unchecked_body_bytes:
            self._limits.check_body(end)
            self._limits.reserve(self._request, end)
        if piece.obj is not self._buffer.obj:
            self._make_room(end)
            self._buffer[start:end] = piece
        self.nbytes = end

    def _make_room(self, nbytes: int) -> None:
        if nbytes > len(self._buffer):
            # Pages that are never written take no memory.
            earlier, self._buffer = self._buffer, np.empty(self._most_bytes, np.uint8).data
            self._buffer[: self.nbytes] = earlier[: self.nbytes]


class ChunkedBody(SizedBody):
    """A body in chunks, which llhttp decodes."""

    def __init__(self, request: HttpRequest, limits: Limits) -> None:
        super().__init__(request, limits, limits.max_body_bytes)
        self._pieces: list[bytes] = []
        self._bytes_without_body = self._trailer_bytes = 0
        self.on_body = self._pieces.append
        self._parser = httptools.HttpRequestParser(self)
        self._parser.feed_data(_CHUNKED_HEAD)

    def feed(self, data: bytes, start: int) -> int:
        # llhttp doesn't say where a message ended, so it is fed only up to a place where one could:
        # after a blank line, of which this read may hold only the last bytes.
        if start < 2 and (line_end := data.find(b"\n", start, 2)) >= 0:
            end = line_end + 1
        else:
            blank_line = data.find(b"\n\r\n", max(0, start - 2))
            end = len(data) if blank_line < 0 else blank_line + 3
        try:
            self._parser.feed_data(memoryview(data)[start:end])
        except httptools.HttpParserError as error:
            raise not_http(error) from None
        # Trailers are ignored, but the parser holds them. It reports each only once it has ended.
        self._bytes_without_body = 0 if self._pieces else self._bytes_without_body + end - start
        if max(self._bytes_without_body, self._trailer_bytes) > self._limits.max_header_bytes:
            raise self._limits.headers_too_large()
        self._append(memoryview(b"".join(self._pieces)))
        self._pieces.clear()
        return end

    def space(self) -> None:
        return None  # the bytes need decoding first

    def close(self) -> None:
        super().close()
        del self._parser  # it refers back to us

    def on_header(self, name: bytes, value: bytes) -> None:
        self._trailer_bytes += len(name) + len(value)

    def on_message_complete(self) -> None:
        self.is_complete = True
