"""Has the kernel copy a large body straight to its place, which saves two more copies.

It costs a small request more than it saves, so a connection changes over at its first large read.
"""

import asyncio
from typing import cast

from unbatch.api.reader import RequestReader


class DirectReads(asyncio.BufferedProtocol):
    """Takes a connection's place as its transport's protocol, and passes everything on to it."""

    def __init__(self, connection: asyncio.Protocol, reader: RequestReader, scratch: memoryview) -> None:
        self._connection = connection
        self._reader = reader
        self._scratch = scratch

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._reader.space_in_body() or self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        space = self._reader.space_in_body()
        self._connection.data_received(
            cast(bytes, space[:nbytes]) if space else bytes(self._scratch[:nbytes])
        )

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()
