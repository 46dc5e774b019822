"""One model in one protocol. It decodes a turn's requests, submits them, and writes a batch's replies."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from unbatch.api.http.exchange import SMALL_BYTES, Exchange, reply_to_each
from unbatch.api.http.messages import Replies
from unbatch.api.inference.large import LargeMessages, continue_in_task, is_quick_to_encode
from unbatch.api.protocols.codec import Codec
from unbatch.batching.unbatch import Answer, select
from unbatch.batching.uneven import check_padding
from unbatch.core.rows import BatchIndex
from unbatch.engine.door import QUICK_BATCH_S, Door, Timing
from unbatch.engine.mixed_shapes import AnyShapes
from unbatch.models.request import Request
from unbatch.workers.monitor import model_labels
from unbatch_client.errors import TooLarge, UnbatchError

_SERVER_TIMING = b"server-timing: queue;dur=%.3f, compute;dur=%.3f, batch;desc=%d\r\n"
_NEVER_RAN = Timing()

# An open request: its exchange, what it asked of the reply, and the request itself.
_Call = tuple[Exchange, Any, Request]


class Endpoint:
    """It is the Sink of every request that it submits."""

    def __init__(
        self,
        model: Door,
        codec: Codec[Any],
        large: LargeMessages,
        is_current: Callable[[], bool],
        reroute: Callable[[Exchange], object],
    ) -> None:
        self.is_quick = False  # going by its last batch
        self._is_current = is_current  # until a reload replaces the model
        self._model: Door = AnyShapes(model) if model.signature.input_dims else model
        self._labels = model_labels(model.signature)
        self._codec = codec
        self._large = large
        self._reroute = reroute
        self._calls: dict[int, _Call] = {}
        self._version_line = version_line(model)

    def handle(self, exchanges: Sequence[Exchange]) -> None:
        quick = [exchange for exchange in exchanges if exchange.is_plain or self._decodes_here(exchange)]
        self._submit(quick, self._codec.decode_many(quick))

    def refuse(self, exchange: Exchange, error: BaseException) -> None:
        """Answers a request that the engine never saw."""
        explained = exchange.explain(error)
        self._model.count_refusal(explained, exchange.label)
        self._send_error(exchange, explained, _NEVER_RAN)

    def on_outputs(self, outputs: Answer, index: BatchIndex, timings: Sequence[Timing]) -> None:
        calls = [self._calls.pop(id) for id, _, _ in index]
        self.is_quick = timings[0].compute_s < QUICK_BATCH_S
        self._answer(calls, outputs, index, timings)

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None:
        self._send_error(self._calls.pop(id)[0], error, timing)

    def _submit(
        self, exchanges: Sequence[Exchange], decoded: Sequence[tuple[Request, Any] | Exception]
    ) -> None:
        calls, withdraw, requests = self._calls, self._withdraw, []
        for exchange, result in zip(exchanges, decoded, strict=True):
            if isinstance(result, tuple):
                request, options = result
                if request.layout.nbytes <= SMALL_BYTES or self._has_room_for_answer(exchange, request):
                    calls[exchange.id] = exchange, options, request
                    exchange.on_hang_up = withdraw
                    requests.append(request)
            elif isinstance(result, TooLarge):  # for the event loop. The real limits are yet to be tried.
                continue_in_task(exchange, self._decode_elsewhere(exchange), self.refuse)
            else:
                self.refuse(exchange, result)
        self._model.submit_many(requests, self)

    def _has_room_for_answer(self, exchange: Exchange, request: Request) -> bool:
        """If the answer is no, the exchange has been seen to."""
        try:
            # The engine refuses one that is over its own limit, and has the better reason.
            if request.layout.nbytes <= self._model.settings.max_queued_bytes:
                self._large.reserve_answer(exchange, request.layout.nbytes)
        except UnbatchError as error:
            self.refuse(exchange, error)
            return False
        return True

    def _withdraw(self, exchange: Exchange) -> None:
        if self._calls.pop(exchange.id, None):
            self._model.withdraw(exchange.id)

    def _decodes_here(self, exchange: Exchange) -> bool:
        """If the answer is no, the exchange has been seen to."""
        exchange.model_labels = self._labels
        try:
            if self._large.is_quick_to_decode(exchange, self._codec.json_bytes):
                return True
            continue_in_task(exchange, self._decode_elsewhere(exchange), self.refuse)
        except UnbatchError as error:
            self.refuse(exchange, error)
        return False

    async def _decode_elsewhere(self, exchange: Exchange) -> None:
        decoded = await self._large.decode(self._codec, exchange)
        if self._is_current():
            self._submit([exchange], [decoded])
        else:  # the new model may have another signature
            self._reroute(exchange)

    def _answer(
        self, calls: list[_Call], outputs: Answer, index: BatchIndex, timings: Sequence[Timing]
    ) -> None:
        """Encodes these together if that can be done here and at once, and otherwise in smaller groups."""
        exchanges, all_options, requests = zip(*calls, strict=True)
        options = all_options[0]
        if all_options.count(options) < len(calls):
            by_options = defaultdict(list)
            for at, each in enumerate(all_options):
                by_options[each].append(at)
            self._answer_in_groups(by_options.values(), calls, outputs, index, timings)
            return
        try:
            is_quick = is_quick_to_encode(self._codec, options, outputs)
            body_ids = [request.body_id for request in requests]
            replies = self._codec.encode(outputs, index, options, body_ids) if is_quick else None
        except Exception as error:
            if len(calls) == 1:
                self._send_error(exchanges[0], exchanges[0].explain(error), timings[0])
                return
            replies = None  # so that only the one at fault fails
        if replies:
            self._send(exchanges, replies, timings)
        elif len(calls) > 1:
            places, half = range(len(calls)), len(calls) // 2
            self._answer_in_groups([places[:half], places[half:]], calls, outputs, index, timings)
        else:
            encoding = self._encode_elsewhere(calls[0], outputs, index, timings)
            continue_in_task(
                exchanges[0],
                encoding,
                lambda exchange, error: self._send_error(exchange, exchange.explain(error), timings[0]),
            )

    def _answer_in_groups(
        self,
        groups: Iterable[Sequence[int]],
        calls: list[_Call],
        outputs: Answer,
        index: BatchIndex,
        timings: Sequence[Timing],
    ) -> None:
        for places in groups:
            own_outputs, own_index = select(self._model.signature, outputs, [index[at] for at in places])
            self._answer([calls[at] for at in places], own_outputs, own_index, [timings[at] for at in places])

    async def _encode_elsewhere(
        self, call: _Call, outputs: Answer, index: BatchIndex, timings: Sequence[Timing]
    ) -> None:
        exchange, options, request = call
        if self._codec.needs_padding(options):
            check_padding(outputs)  # here, so that the refusal needn't wait its turn
        stated_micros, codec = request.timeout_micros, self._codec
        timeout_micros = self._model.settings.timeout_micros if stated_micros is None else stated_micros
        replies = await self._large.encode(
            codec, exchange, timeout_micros, outputs, index, options, [request.body_id]
        )
        self._send([exchange], replies, timings)

    def _send_error(self, exchange: Exchange, error: UnbatchError, timing: Timing) -> None:
        status, header_lines, body = self._codec.error_reply(error)
        exchange.reply(status, header_lines + self._usual_lines(timing), body)

    def _send(self, exchanges: Sequence[Exchange], replies: Replies, timings: Sequence[Timing]) -> None:
        lines = {timing: self._usual_lines(timing) for timing in set(timings)}
        header_lines = map(operator.add, replies.header_lines, map(lines.get, timings))
        reply_to_each(exchanges, 200, header_lines, replies.bodies)

    def _usual_lines(self, timing: Timing) -> bytes:
        return timing_line(timing) + self._version_line


def timing_line(timing: Timing) -> bytes:
    return _SERVER_TIMING % (timing.queue_s * 1e3, timing.compute_s * 1e3, timing.batch_size)


def version_line(model: Door) -> bytes:
    return b"model-version: %b\r\n" % model.signature.version.encode()
