"""The endpoints of a model with state. They keep a sequence's requests in order, and on one version."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from unbatch.api.http.exchange import RPC, Exchange
from unbatch.api.inference.endpoint import Endpoint
from unbatch.api.inference.large import continue_in_task
from unbatch.api.protocols.codec import Decoded
from unbatch.engine.door import Door
from unbatch_client.errors import TooLarge


@dataclass
class _Line:
    """A gRPC call's requests that are being decoded away from the event loop."""

    count: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class SequenceEndpoint(Endpoint):
    """An endpoint that keeps a gRPC stream in order, though a large request is slow to decode."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._lines: WeakKeyDictionary[object, _Line] = WeakKeyDictionary()

    def _door_to(self, model: Door) -> Door:
        return model  # which refuses several rows, whatever their shapes

    def _decodes_here(self, exchange: Exchange) -> bool:
        if self._lines and exchange.method == RPC and exchange.connection in self._lines:
            continue_in_task(exchange, self._decode_elsewhere(exchange), self.refuse)
            return False
        return super()._decodes_here(exchange)

    def _decode_elsewhere(self, exchange: Exchange) -> Coroutine[Any, Any, None]:
        decode, call = super()._decode_elsewhere, exchange.connection
        if exchange.method != RPC or not call:
            return decode(exchange)
        line = self._lines.setdefault(call, _Line())
        line.count += 1

        async def in_turn() -> None:
            try:
                async with line.turn:
                    await decode(exchange)
            finally:
                line.count -= 1
                if not line.count:
                    del self._lines[call]

        return in_turn()


class AnyVersionEndpoint(SequenceEndpoint):
    """Takes the requests that name no version, and passes each to the version that has its sequence."""

    def __init__(self, endpoint_for: Callable[[int | str | None], Endpoint], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._endpoint_for = endpoint_for
        self._decodes_like = cache(self._model.signature.is_interchangeable_with)

    def _submit(self, exchanges: Sequence[Exchange], decoded: Sequence[Decoded]) -> None:
        chosen: dict[int | str, Endpoint] = {}
        groups: defaultdict[Endpoint, list[tuple[Exchange, Decoded]]] = defaultdict(list)
        for exchange, result in zip(exchanges, decoded, strict=True):
            if isinstance(result, tuple) and (step := result[0].step):
                endpoint = chosen[step[0]] = chosen.get(step[0]) or self._endpoint_for(step[0])
            elif isinstance(result, TooLarge):
                super()._submit([exchange], [result])
                continue
            else:
                endpoint = self._endpoint_for(None)
            groups[endpoint].append((exchange, result))
        for endpoint, group in groups.items():
            own_exchanges, results = zip(*group, strict=True)
            if self._decodes_like(endpoint._model.signature):
                endpoint._submit(own_exchanges, results)
            else:
                endpoint.handle(own_exchanges)
