"""One streamed reply. It writes its pieces in order, and pauses its stream while the client is behind."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from unbatch.api.http.exchange import Exchange, ReplyStream
from unbatch.api.http.messages import Body
from unbatch.api.inference.open_calls import timing_line, version_line
from unbatch.api.protocols.streaming import Progress, Streamed
from unbatch.engine.door import StreamDoor, Timing
from unbatch_client.errors import UnbatchError

SendError: TypeAlias = Callable[[Exchange, UnbatchError, Timing], None]
# A chunk's text, the call that encodes a large chunk elsewhere, or the error that ends the stream.
Piece: TypeAlias = Body | Callable[[], Awaitable[Body]] | UnbatchError


class StreamCall:
    def __init__(
        self, exchange: Exchange, form: Streamed, progress: Progress, model: StreamDoor, send_error: SendError
    ) -> None:
        self.exchange = exchange
        self.form = form
        self.progress = progress
        self.timing = Timing()
        self._model = model
        self._send_error = send_error
        self._reply: ReplyStream | None = None  # until the first chunk, an error can have its own status
        self._is_behind = False  # in reading
        self._waiting: deque[tuple[Piece, bool]] = deque()  # a large chunk and all after it; is each the last
        self._encoding: asyncio.Task[None] | None = None

    def send(self, piece: Piece) -> None:
        if not (self._waiting or callable(piece)):
            self._write(piece, self.progress.has_ended)
            return
        self._waiting.append((piece, self.progress.has_ended))
        if len(self._waiting) == 1:
            self._encoding = asyncio.create_task(self._write_waiting())
            self._pace(self._is_behind)

    def abandon(self) -> None:
        if self._encoding:
            self._encoding.cancel()

    async def _write_waiting(self) -> None:
        while self._waiting and self.exchange.connection:
            piece, is_last = self._waiting[0]
            try:
                self._write(await piece() if callable(piece) else piece, is_last)
            except Exception as error:
                self._write(self.exchange.explain(error), is_last)
            self._waiting.popleft()
        self._pace(self._is_behind)

    def _write(self, piece: Body | UnbatchError, is_last: bool) -> None:
        exchange, encoder = self.exchange, self.form.encoder
        if not exchange.connection:
            return
        if isinstance(piece, UnbatchError):
            self._fail(piece)
            return
        if not self._reply:
            header_lines = encoder.header_lines + version_line(self._model)
            self._reply = exchange.connection.open_stream(exchange, header_lines, self._pace)
        if not is_last:
            self._reply.write(piece)
            return
        if closing := encoder.end(self.form.options, self.progress):
            self._reply.write(piece)
        self._reply.end(closing or piece, is_complete=True)
        self._tell_end(200)

    def _fail(self, error: UnbatchError) -> None:
        exchange, encoder = self.exchange, self.form.encoder
        withdraw, exchange.on_hang_up = exchange.on_hang_up, None
        if withdraw:
            withdraw(exchange)  # a chunk that couldn't be encoded leaves its stream running
        if self._reply:
            self._reply.end(
                encoder.error(error, self.form.options, self.progress), is_complete=not encoder.breaks_off
            )
            self._tell_end(error.status)
        else:
            self._send_error(exchange, error, self.timing)

    def _tell_end(self, status: int) -> None:
        if self.exchange.on_end:
            self.exchange.on_end(self.exchange, status, timing_line(self.timing), None)

    def _pace(self, is_behind: bool) -> None:
        self._is_behind = is_behind
        self._model.set_paused(self.exchange.id, is_behind or bool(self._waiting))
