"""Has the kernel copy a large body straight to its place, which saves two more copies.

It costs a small request more than it saves, so a connection changes over at its first large read.
"""

import asyncio

from unbatch.api.http.reader import RequestReader

_SCRATCH_BYTES = 2**14


class DirectReads(asyncio.BufferedProtocol):
    """Takes a connection's place as its transport's protocol, and passes everything on to it."""

    def __init__(self, connection: asyncio.Protocol, reader: RequestReader) -> None:
        self._connection = connection
        self._reader = reader
        self._scratch = memoryview(bytearray(_SCRATCH_BYTES))  # for heads, and bodies in chunks

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._space_in_body() or self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        if self._space_in_body():
            self._reader.count_in_place(nbytes)
        else:
            self._reader.feed(self._scratch[:nbytes])

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()

    def _space_in_body(self) -> memoryview | None:
        return self._reader.body.space() if self._reader.body else None
