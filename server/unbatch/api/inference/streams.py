"""The endpoint of a streaming model. It encodes a step's chunks together, and writes each to its caller."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from unbatch.api.http.exchange import Exchange
from unbatch.api.http.messages import Body
from unbatch.api.inference.endpoint import Endpoint
from unbatch.api.inference.large import LargeMessages, is_quick_to_encode
from unbatch.api.inference.stream_call import SendError, StreamCall
from unbatch.api.protocols.codec import Codec, Decoded
from unbatch.api.protocols.infer_stream import InferWithStreams
from unbatch.api.protocols.predict_stream import PredictWithStreams
from unbatch.api.protocols.streaming import Progress, Streamed
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.api.protocols.v2 import V2
from unbatch.batching.unbatch import Answer, select
from unbatch.core.rows import BatchIndex
from unbatch.engine.door import StreamDoor, Timing
from unbatch.models.request import Request
from unbatch.models.settings import MAX_MICROS
from unbatch_client.errors import UnbatchError

# These are apart so that no other model pays for a look at "stream".
_WITH_STREAMS: dict[type[Codec[Any]], type[Codec[Any]]] = {
    PredictWithUploads: PredictWithStreams,
    V2: InferWithStreams,
}


class StreamingEndpoint(Endpoint):
    """Requests for whole replies go the usual way."""

    def __init__(self, model: Any, codec: Codec[Any], large: LargeMessages, *others: Any) -> None:
        if type(codec) in _WITH_STREAMS:
            codec = _WITH_STREAMS[type(codec)](codec.signature, codec.decoder)
        super().__init__(model, codec, large, *others)
        self._streams = _Streams(model, large, self.calls.send_error)

    def _submit(self, exchanges: Sequence[Exchange], decoded: Sequence[Decoded]) -> None:
        others = []
        for at, result in enumerate(decoded):
            if isinstance(result, tuple) and type(result[1]) is Streamed:
                self._streams.open(exchanges[at], *result)
            else:
                others.append(at)
        if others:
            super()._submit([exchanges[at] for at in others], [decoded[at] for at in others])


class _Streams:
    """Opens streams on the model, and as their ChunkSink writes each step's chunks to the callers."""

    def __init__(self, model: StreamDoor, large: LargeMessages, send_error: SendError) -> None:
        self._model = model
        self._large = large
        self._send_error = send_error
        self._calls: dict[int, StreamCall] = {}

    def open(self, exchange: Exchange, request: Request, form: Streamed) -> None:
        progress = Progress(exchange.label, request.body_id)
        self._calls[exchange.id] = call = StreamCall(exchange, form, progress, self._model, self._send_error)
        exchange.on_hang_up = partial(self._withdraw, call)
        self._model.open_streams([request], self)

    def on_chunks(self, chunks: Answer, index: BatchIndex, ends: Mapping[int, Timing]) -> None:
        by_form: defaultdict[Streamed, list[tuple[StreamCall, int]]] = defaultdict(list)
        ending = {id: self._calls.pop(id) for id in ends if id in self._calls}
        for id, last in ending.items():
            last.progress.has_ended, last.timing = True, ends[id]
        for id, row, _ in index:
            if call := self._calls.get(id) or ending.pop(id, None):
                call.progress.chunk_count += 1
                by_form[call.form].append((call, row))
        for form, rows in by_form.items():
            form.encoder.remember(chunks, ((call.progress, row) for call, row in rows))
            self._send_chunks(form, rows, chunks, index)
        for last in ending.values():
            last.send(b"")

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None:
        call = self._calls.pop(id)
        call.timing = timing
        call.send(error)

    def _send_chunks(
        self, form: Streamed, rows: list[tuple[StreamCall, int]], all_chunks: Answer, all_index: BatchIndex
    ) -> None:
        """Encodes these rows together if that can be done here and at once, and otherwise one by one."""
        encoder, calls, chunks, index = form.encoder, [call for call, _ in rows], all_chunks, all_index
        if len(rows) < len(index):
            chunks, index = select(encoder.codec.signature, chunks, [index[row] for _, row in rows])
        bodies = None
        try:
            if is_quick_to_encode(encoder.codec, form.options, chunks):
                bodies = encoder.encode(chunks, index, form.options, [call.progress for call in calls]).bodies
        except Exception as error:
            if len(calls) == 1:
                calls[0].send(calls[0].exchange.explain(error))
                return
        if bodies:
            for call, body in zip(calls, bodies, strict=True):
                call.send(body)
        elif len(calls) > 1:
            for row in rows:
                self._send_chunks(form, [row], all_chunks, all_index)
        else:
            calls[0].send(
                partial(self._encode_elsewhere, calls[0], chunks, index, replace(calls[0].progress))
            )

    async def _encode_elsewhere(
        self, call: StreamCall, chunk: Answer, index: BatchIndex, progress: Progress
    ) -> Body:
        encoder = cast(Codec[Any], call.form.encoder)  # its `encode` is all that is used
        replies = await self._large.encode(
            encoder, call.exchange, MAX_MICROS, chunk, index, call.form.options, [progress]
        )
        return replies.bodies[0]

    def _withdraw(self, call: StreamCall, exchange: Exchange) -> None:
        call.abandon()
        if self._calls.pop(exchange.id, None):
            self._model.withdraw(exchange.id)
