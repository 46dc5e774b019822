"""The endpoint of a streaming model. It encodes a step's chunks together, and writes each to its caller."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from unbatch.api.http.exchange import Exchange, ReplyStream
from unbatch.api.http.messages import Body
from unbatch.api.inference.endpoint import Endpoint, version_line
from unbatch.api.inference.large import LargeMessages, is_quick_to_encode
from unbatch.api.protocols.codec import Codec
from unbatch.api.protocols.predict_stream import PredictWithStreams
from unbatch.api.protocols.streaming import Progress, Streamed
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.batching.unbatch import Answer, select
from unbatch.core.rows import BatchIndex
from unbatch.engine.door import StreamDoor, Timing
from unbatch.models.request import Request
from unbatch.models.settings import MAX_MICROS
from unbatch_client.errors import UnbatchError


class StreamingEndpoint(Endpoint):
    """Requests for whole replies go the usual way."""

    def __init__(
        self, model: Any, codec: Codec[Any], large: LargeMessages, *others: Any, **named: Any
    ) -> None:
        if type(codec) is PredictWithUploads:
            codec = PredictWithStreams(codec.signature, codec.decoder)
        super().__init__(model, codec, large, *others, **named)
        self._streams = _Streams(model, large, self._send_error)

    def _submit(
        self, exchanges: Sequence[Exchange], decoded: Sequence[tuple[Request, Any] | Exception]
    ) -> None:
        others = []
        for at, result in enumerate(decoded):
            if isinstance(result, tuple) and type(result[1]) is Streamed:
                self._streams.open(exchanges[at], *result)
            else:
                others.append(at)
        if others:
            super()._submit([exchanges[at] for at in others], [decoded[at] for at in others])


class _Call(msgspec.Struct, eq=False):
    exchange: Exchange
    form: Streamed
    progress: Progress
    reply: ReplyStream | None = None  # until the first chunk, an error can still have its own status
    is_behind: bool = False  # in reading
    # While a large chunk is encoded elsewhere, it and all that follows it wait here, in order.
    backlog: "deque[tuple[Answer | None, Progress] | UnbatchError] | None" = None
    encoding: asyncio.Task[None] | None = None


class _Streams:
    """It is the ChunkSink of every stream that it opens."""

    def __init__(
        self,
        model: StreamDoor,
        large: LargeMessages,
        send_error: Callable[[Exchange, UnbatchError, Timing], None],
    ) -> None:
        self._model = model
        self._large = large
        self._send_error = send_error
        self._calls: dict[int, _Call] = {}

    def open(self, exchange: Exchange, request: Request, form: Streamed) -> None:
        self._calls[exchange.id] = _Call(exchange, form, Progress(exchange.label, request.body_id))
        exchange.on_hang_up = self._withdraw
        self._model.open_streams([request], self)

    def on_chunks(self, chunks: Answer, index: BatchIndex, ends: Mapping[int, Timing]) -> None:
        calls = [self._calls.get(id) for id, _, _ in index]
        ending = {id: self._calls[id] for id in ends if id in self._calls}
        for last in ending.values():
            last.progress.has_ended = True
        by_form: defaultdict[object, list[int]] = defaultdict(list)
        for at, call in enumerate(calls):
            if call:
                call.progress.chunk_count += 1
                by_form[at if call.backlog else call.form].append(at)
        for places in by_form.values():
            self._send_chunks(cast(list[_Call], calls), chunks, index, places)
        for id in ending.keys() - {id for id, _, _ in index} if ending else ():
            if backlog := ending[id].backlog:
                backlog.append((None, ending[id].progress))
            else:
                self._write(ending[id], b"", ending[id].progress)

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None:
        if backlog := self._calls[id].backlog:
            backlog.append(error)
        else:
            self._fail(self._calls[id], error, timing)

    def _send_chunks(self, calls: list[_Call], chunks: Answer, index: BatchIndex, places: list[int]) -> None:
        """Encodes these together if that can be done here and at once, and otherwise one by one."""
        first = calls[places[0]]
        encoder, options = first.form.encoder, first.form.options
        if len(places) < len(index):
            chunks, index = select(encoder.codec.signature, chunks, [index[at] for at in places])
            calls = [calls[at] for at in places]
        bodies = None
        try:
            if not first.backlog and is_quick_to_encode(encoder.codec, options, chunks):
                bodies = encoder.encode(chunks, index, options, [call.progress for call in calls]).bodies
        except Exception as error:
            if len(calls) == 1:
                self._fail(first, first.exchange.explain(error), Timing())
                return
        if bodies:
            for call, body in zip(calls, bodies, strict=True):
                self._write(call, body, call.progress)
        elif len(calls) > 1:
            for at in range(len(calls)):
                self._send_chunks(calls, chunks, index, [at])
        elif first.backlog:
            first.backlog.append((chunks, replace(first.progress)))
        else:
            first.backlog = deque([(chunks, replace(first.progress))])
            first.encoding = asyncio.create_task(self._encode_backlog(first, first.backlog))
            self._pace(first)

    async def _encode_backlog(
        self, call: _Call, backlog: deque[tuple[Answer | None, Progress] | UnbatchError]
    ) -> None:
        exchange, encoder = call.exchange, cast(Codec[Any], call.form.encoder)
        try:
            while backlog:
                if isinstance(item := backlog[0], UnbatchError):
                    raise item
                chunk, progress = item
                body: Body = b""
                if chunk:
                    arguments = [(exchange.id, 0, 1)], call.form.options, [progress]
                    (body,) = (
                        await self._large.encode(encoder, exchange, MAX_MICROS, chunk, *arguments)
                    ).bodies
                self._write(call, body, progress)
                backlog.popleft()
            self._pace(call)
        except Exception as error:
            self._fail(call, exchange.explain(error), Timing())

    def _write(self, call: _Call, body: Body, progress: Progress) -> None:
        exchange, form = call.exchange, call.form
        if not (connection := exchange.connection):
            return
        if not call.reply:
            on_backlog = partial(self._on_backlog, call)
            call.reply = connection.open_stream(
                exchange, form.encoder.header_lines + version_line(self._model), on_backlog
            )
        if not progress.has_ended:
            call.reply.write(body)
            return
        del self._calls[exchange.id]
        if closing := form.encoder.end(form.options, progress):
            call.reply.write(body)
        call.reply.end(closing or body, is_complete=True)

    def _fail(self, call: _Call, error: UnbatchError, timing: Timing) -> None:
        exchange, form = call.exchange, call.form
        if not self._calls.pop(exchange.id, None):
            return
        self._model.withdraw(exchange.id)  # if the failure is ours, the stream is still running
        if call.reply:
            body = form.encoder.error(error, form.options, call.progress)
            call.reply.end(body, is_complete=not form.encoder.breaks_off)
        else:
            self._send_error(exchange, error, timing)

    def _on_backlog(self, call: _Call, is_behind: bool) -> None:
        call.is_behind = is_behind
        self._pace(call)

    def _pace(self, call: _Call) -> None:
        self._model.set_paused(call.exchange.id, call.is_behind or bool(call.backlog))

    def _withdraw(self, exchange: Exchange) -> None:
        if call := self._calls.pop(exchange.id, None):
            self._model.withdraw(exchange.id)
            if call.encoding:
                call.encoding.cancel()
