"""A stream as an async iterator, for `Engine.stream`."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import cast

from unbatch.batching.unbatch import Answer
from unbatch.batching.uneven import padded
from unbatch.core.rows import BatchIndex, take_rows, unstack_along
from unbatch.engine.door import Door, StreamDoor, Timing
from unbatch.models.request import Request
from unbatch.workers.long_text import unpacked_copy
from unbatch_client.errors import DeadlineExceeded, InvalidArgument, UnbatchError
from unbatch_client.result import Result

_MOST_UNREAD_CHUNKS = 16


class ChunkIterators:
    """It is the ChunkSink of all of an engine's streams."""

    def __init__(self) -> None:
        self._readers: dict[int, _Reader] = {}
        self._is_closing = False

    async def stream(self, model: Door, request: Request) -> AsyncIterator[Result]:
        if not model.signature.streams:
            raise InvalidArgument(f"Model {model.signature.name!r} doesn't stream. Use infer.")
        reader = self._readers[request.id] = _Reader(door := cast(StreamDoor, model), request)
        try:
            door.open_streams([request], self)
            while (item := await reader.unread.get()) is not None:
                if isinstance(item, UnbatchError):
                    raise item
                if reader.is_behind and reader.unread.empty():
                    reader.set_behind(False)
                yield item
        finally:
            del self._readers[request.id]
            door.withdraw(request.id)

    def close(self) -> None:
        """From now on no reader is waited for, as one that was abandoned would keep the engine open."""
        self._is_closing = True
        for reader in self._readers.values():
            if reader.is_behind:
                reader.cut_off()

    def on_chunks(self, chunks: Answer, index: BatchIndex, ends: Mapping[int, Timing]) -> None:
        for id, row, _ in index:
            self._readers[id].add(chunks, row)
        for id in ends:
            self._readers[id].unread.put_nowait(None)
        for id, _, _ in index:
            if (reader := self._readers[id]).unread.qsize() >= _MOST_UNREAD_CHUNKS:
                reader.cut_off() if self._is_closing else reader.set_behind(True)

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None:
        self._readers[id].unread.put_nowait(error)


class _Reader:
    def __init__(self, model: StreamDoor, request: Request) -> None:
        self.unread: asyncio.Queue[Result | UnbatchError | None] = asyncio.Queue()  # None is the end
        self.is_behind = False
        self._model = model
        self._request = request

    def add(self, chunks: Answer, row: int) -> None:
        signature, result = self._model.signature.chunk, Result()
        for name, array in padded(signature, chunks).items():
            axis = signature.reply_outputs[name].batch_axis
            own = take_rows(array, row, row + 1, axis)
            result[name] = unpacked_copy(
                unstack_along(own, axis)[0] if self._request.layout.is_single else own
            )
        self.unread.put_nowait(result)

    def set_behind(self, is_behind: bool) -> None:
        self.is_behind = is_behind
        self._model.set_paused(self._request.id, is_behind)

    def cut_off(self) -> None:
        self._model.withdraw(self._request.id)
        self.unread.put_nowait(DeadlineExceeded("The engine closed while this stream was not being read."))
