"""An endpoint's requests that are in the engine. As their Sink, it encodes and writes their replies."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from unbatch.api.http.exchange import Exchange, reply_to_each
from unbatch.api.http.messages import Replies
from unbatch.api.inference.large import LargeMessages, continue_in_task, is_quick_to_encode
from unbatch.api.protocols.codec import Codec
from unbatch.batching.unbatch import Answer, select
from unbatch.batching.uneven import check_padding
from unbatch.core.rows import BatchIndex
from unbatch.engine.door import Door, Timing
from unbatch.models.request import Request
from unbatch.scheduling.cost import QUICK_BATCH_S
from unbatch_client.errors import UnbatchError

_SERVER_TIMING = b"server-timing: queue;dur=%.3f, compute;dur=%.3f, batch;desc=%d\r\n"

Call: TypeAlias = tuple[Exchange, Request, Any]  # the last is what it asked of its reply


class OpenCalls:
    def __init__(self, model: Door, codec: Codec[Any], large: LargeMessages) -> None:
        self.quickly_answered = 0  # how many were last answered together, if their batch was quick
        self._model = model
        self._codec = codec
        self._large = large
        self._calls: dict[int, Call] = {}
        self._version_line = version_line(model)

    def add(self, calls: Iterable[Call]) -> list[Request]:
        """Returns their requests, for the caller to submit."""
        requests, withdraw = [], self.withdraw
        for call in calls:
            exchange, request, _ = self._calls[call[0].id] = call
            exchange.on_hang_up = withdraw
            requests.append(request)
        return requests

    def withdraw(self, exchange: Exchange) -> None:
        if self._calls.pop(exchange.id, None):
            self._model.withdraw(exchange.id)

    def on_outputs(self, outputs: Answer, index: BatchIndex, timings: Sequence[Timing]) -> None:
        self._answer([self._calls.pop(id) for id, _, _ in index], outputs, index, timings)

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None:
        self.send_error(self._calls.pop(id)[0], error, timing)

    def encode_now(
        self, outputs: Answer, index: BatchIndex, options: Any, body_ids: Sequence[str | None]
    ) -> Replies | Exception | None:
        """None if that would hold up the event loop."""
        try:
            if is_quick_to_encode(self._codec, options, outputs):
                return self._codec.encode(outputs, index, options, body_ids)
        except Exception as error:
            return error
        return None

    def send(self, exchanges: Sequence[Exchange], replies: Replies, timings: Sequence[Timing]) -> None:
        self.quickly_answered = len(exchanges) if timings[0].compute_s < QUICK_BATCH_S else 0
        lines = {timing: self._usual_lines(timing) for timing in set(timings)}
        header_lines = map(operator.add, replies.header_lines, map(lines.get, timings))
        reply_to_each(exchanges, 200, header_lines, replies.bodies)

    def send_error(self, exchange: Exchange, error: UnbatchError, timing: Timing) -> None:
        status, header_lines, body = self._codec.error_reply(error)
        exchange.reply(status, header_lines + self._usual_lines(timing), body)

    def _answer(
        self, calls: list[Call], outputs: Answer, index: BatchIndex, timings: Sequence[Timing]
    ) -> None:
        """Encodes these together if that can be done here and at once, and otherwise in smaller groups."""
        exchanges, requests, all_options = zip(*calls, strict=True)
        if all_options.count(all_options[0]) < len(calls):
            by_options = defaultdict(list)
            for at, each in enumerate(all_options):
                by_options[each].append(at)
            self._answer_in_groups(by_options.values(), calls, outputs, index, timings)
            return

        def fail(exchange: Exchange, error: BaseException) -> None:
            self.send_error(exchange, exchange.explain(error), timings[0])

        replies = self.encode_now(outputs, index, all_options[0], [request.body_id for request in requests])
        if isinstance(replies, Replies):
            self.send(exchanges, replies, timings)
        elif len(calls) > 1:  # so that only the one at fault fails, or waits
            places, half = range(len(calls)), len(calls) // 2
            self._answer_in_groups([places[:half], places[half:]], calls, outputs, index, timings)
        elif replies:
            fail(exchanges[0], replies)
        else:
            continue_in_task(exchanges[0], self._encode_elsewhere(calls[0], outputs, index, timings), fail)

    def _answer_in_groups(
        self,
        groups: Iterable[Sequence[int]],
        calls: list[Call],
        outputs: Answer,
        index: BatchIndex,
        timings: Sequence[Timing],
    ) -> None:
        for places in groups:
            own_outputs, own_index = select(self._model.signature, outputs, [index[at] for at in places])
            self._answer([calls[at] for at in places], own_outputs, own_index, [timings[at] for at in places])

    async def _encode_elsewhere(
        self, call: Call, outputs: Answer, index: BatchIndex, timings: Sequence[Timing]
    ) -> None:
        exchange, request, options = call
        if self._codec.needs_padding(options):
            check_padding(outputs)  # here, so that the refusal needn't wait its turn
        stated_micros, codec = request.timeout_micros, self._codec
        timeout_micros = self._model.settings.timeout_micros if stated_micros is None else stated_micros
        replies = await self._large.encode(
            codec, exchange, timeout_micros, outputs, index, options, [request.body_id]
        )
        self.send([exchange], replies, timings)

    def _usual_lines(self, timing: Timing) -> bytes:
        return timing_line(timing) + self._version_line


def timing_line(timing: Timing) -> bytes:
    return _SERVER_TIMING % (timing.queue_s * 1e3, timing.compute_s * 1e3, timing.batch_size)


def version_line(model: Door) -> bytes:
    return b"model-version: %b\r\n" % model.signature.version.encode()
