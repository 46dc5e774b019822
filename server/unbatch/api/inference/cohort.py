"""A turn's requests to one endpoint, when they are alike enough to go to the engine as one."""

from collections.abc import Callable, Sequence

from unbatch.api.http.exchange import Exchange
from unbatch.api.http.messages import Replies
from unbatch.api.inference.open_calls import OpenCalls
from unbatch.api.protocols.parsed import Joined
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex, index_rows
from unbatch.engine.door import CohortDoor, Sink, Timing
from unbatch.models.request import Request


class CallerCohort:
    """A Cohort. Its requests become open calls only if they can't all be answered together."""

    def __init__(self, exchanges: Sequence[Exchange], joined: Joined, calls: OpenCalls) -> None:
        self.joined, self._members = joined.request, joined.members
        self.arrivals = [exchange.arrived_at for exchange in exchanges]
        self._exchanges = exchanges
        self._calls = calls
        self._index: BatchIndex = []  # once it runs

    def run(self, door: CohortDoor) -> bool:
        """Says whether the engine took it."""
        if not door.run(self):
            return False
        # The worker has begun, so this delays nobody.
        ids, rows = [], self._members.layouts[0].rows

        def on_hang_up(_: Exchange) -> None:
            door.disband()

        for exchange in self._exchanges:
            exchange.on_hang_up = on_hang_up
            ids.append(exchange.id)
        self._index = index_rows(ids, [rows] * len(ids))
        return True

    def on_outputs(self, outputs: Answer, timings: Sequence[Timing]) -> None:
        replies = self._calls.encode_now(
            outputs, self._index, self._members.options[0], self._members.body_ids
        )
        if isinstance(replies, Replies):
            self._calls.send(self._exchanges, replies, timings)
        else:
            self._open_calls()
            self._calls.on_outputs(outputs, self._index, timings)

    def disband(self, adopt: Callable[[Sequence[Request], Sink], None]) -> None:
        adopt(self._open_calls(), self._calls)
        for exchange in self._exchanges:
            if not exchange.connection:
                self._calls.withdraw(exchange)

    def _open_calls(self) -> list[Request]:
        members = zip(self._exchanges, self._members, strict=True)
        return self._calls.add((exchange, request, options) for exchange, (request, options) in members)
