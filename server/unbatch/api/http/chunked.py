"""A reply that is written piece by piece, in HTTP's chunked encoding."""

import asyncio
from collections.abc import Callable

from unbatch.api.http.exchange import Exchange, streamed_head
from unbatch.api.http.messages import Body
from unbatch_client.wire.codec import Buffer

_CHUNKED = b"transfer-encoding: chunked\r\n"
_LAST_CHUNK = b"0\r\n\r\n"


class ChunkedReply:
    """It is a ReplyStream. HTTP/1.0 has no chunks, so there the body ends when the connection closes."""

    def __init__(
        self,
        exchange: Exchange,
        header_lines: bytes,
        transport: asyncio.WriteTransport,
        write_last: Callable[[Exchange, list[Buffer]], None],
        *,
        has_chunks: bool,
    ) -> None:
        self._head = streamed_head(exchange, header_lines + (_CHUNKED if has_chunks else b""))
        self._exchange = exchange
        self._transport = transport
        self._write_last = write_last
        self._has_chunks = has_chunks

    def write(self, body: Body) -> None:
        if type(body) is bytes and body and self._has_chunks and not self._head:
            self._transport.write(b"%x\r\n%b\r\n" % (len(body), body))
        else:
            self._transport.writelines(self._parts(body))

    def end(self, body: Body, *, is_complete: bool) -> None:
        """Without its last chunk, no HTTP client takes the reply for complete."""
        exchange, parts = self._exchange, self._parts(body)
        exchange.connection = exchange.on_hang_up = None
        exchange.is_last |= not is_complete
        self._write_last(exchange, [*parts, _LAST_CHUNK] if is_complete and self._has_chunks else parts)

    def _parts(self, body: Body) -> list[Buffer]:
        """The head goes with the first of them."""
        head, self._head = self._head, b""
        parts = [body] if isinstance(body, bytes) else body
        nbytes = sum(map(len, parts))
        return [head, b"%x\r\n" % nbytes, *parts, b"\r\n"] if nbytes and self._has_chunks else [head, *parts]
