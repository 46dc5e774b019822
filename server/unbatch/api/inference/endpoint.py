"""One model in one protocol. It decodes a turn's requests, and submits them."""

from collections.abc import Callable, Sequence
from typing import Any

from unbatch.api.http.exchange import SMALL_BYTES, Exchange
from unbatch.api.inference.cohort import CallerCohort
from unbatch.api.inference.large import LargeMessages, continue_in_task
from unbatch.api.inference.open_calls import Call, OpenCalls
from unbatch.api.protocols.codec import Codec, Decoded
from unbatch.api.protocols.parsed import Joined
from unbatch.engine.door import Door, Timing
from unbatch.engine.mixed_shapes import AnyShapes
from unbatch.engine.served import ServedModel
from unbatch.models.request import Request
from unbatch.workers.monitor import model_labels
from unbatch_client.errors import TooLarge, UnbatchError

_NEVER_RAN = Timing()


class Endpoint:
    def __init__(
        self,
        model: Door,
        codec: Codec[Any],
        large: LargeMessages,
        is_current: Callable[[], bool],
        reroute: Callable[[Exchange], object],
    ) -> None:
        self._is_current = is_current  # until a reload replaces the model
        self._model = self._door_to(model)
        self._cohorts = model.cohorts if isinstance(model, ServedModel) else None
        self._latest_cohort: CallerCohort | None = None
        self._labels = model_labels(model.signature)
        self._codec = codec
        self._large = large
        self._reroute = reroute
        self.calls = OpenCalls(self._model, codec, large)

    def handle(self, exchanges: Sequence[Exchange]) -> None:
        quick = [exchange for exchange in exchanges if exchange.is_plain or self._decodes_here(exchange)]
        if not (quick and self._cohorts and self._cohorts.is_free()):
            self._submit(quick, self._codec.decode_many(quick))
        elif not isinstance(decoded := self._codec.decode_as_one(quick), Joined):
            self._submit(quick, decoded)
        elif (cohort := CallerCohort(quick, decoded, self.calls)).run(self._cohorts):
            # Freeing a cohort takes about as long as its batch. This frees the last while the worker runs.
            self._latest_cohort = cohort
        else:
            self._submit(quick, list(decoded.members))

    def refuse(self, exchange: Exchange, error: BaseException) -> None:
        """Answers a request that the engine never saw."""
        explained = exchange.explain(error)
        self._model.count_refusal(explained, exchange.label)
        self.calls.send_error(exchange, explained, _NEVER_RAN)

    def _door_to(self, model: Door) -> Door:
        return AnyShapes(model) if model.signature.input_dims else model

    def _submit(self, exchanges: Sequence[Exchange], decoded: Sequence[Decoded]) -> None:
        calls: list[Call] = []
        for exchange, result in zip(exchanges, decoded, strict=True):
            if isinstance(result, tuple):
                request, options = result
                if request.layout.nbytes <= SMALL_BYTES or self._has_room_for_answer(exchange, request):
                    calls.append((exchange, request, options))
            elif isinstance(result, TooLarge):  # for the event loop. The real limits are yet to be tried.
                continue_in_task(exchange, self._decode_elsewhere(exchange), self.refuse)
            else:
                self.refuse(exchange, result)
        self._model.submit_many(self.calls.add(calls), self.calls)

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
