"""The rows that wait for a seat. Priorities and flows take turns as they do for batches, a row at a time."""

from collections import deque
from collections.abc import Container

from unbatch.core.rendezvous import new_id
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.queue import Flow, Queue
from unbatch.scheduling.seats import Stream, StreamJob
from unbatch.scheduling.turns import Claim, Turns

_WEIGHT_OF_THE_LATEST = 0.1


class StreamQueue(Queue):
    def __init__(self, signature: Signature, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.restarts: deque[Stream] = deque()  # they have waited once already, so they go first
        self._signature = signature
        self._turns = Turns()
        self._seat_s = 0.0  # for how long a stream usually holds its seat

    def __len__(self) -> int:
        return self.rows + len(self.restarts)

    def take(self, count: int, open_ids: Container[int]) -> list[Stream]:
        streams: list[Stream] = []
        while len(streams) < count and self:
            stream = self.restarts.popleft() if self.restarts else self._take_row()
            if stream.job.id in open_ids:
                streams.append(stream)
        return streams

    def _take_row(self) -> Stream:
        flows: list[Claim] = list(self.flows.values())
        leader, *_ = order = self._turns.in_order(flows)
        self._turns.charge(leader.rank, 1, flows, was_out_of_rank=self._turns.take(order))
        assert isinstance(leader, Flow)
        job = leader.oldest
        self.remove(job)
        if (rows := job.layout.rows) > 1:
            self.put_back(job.piece(self._signature, 1, rows))
            job = job.piece(self._signature, 0, 1)
        assert isinstance(job, StreamJob)
        return Stream(new_id(), job)

    def on_stream_end(self, duration_s: float) -> None:
        self._seat_s += _WEIGHT_OF_THE_LATEST * (duration_s - self._seat_s)

    def least_wait_s(self, job: StreamJob, seat_count: int) -> float:
        """A new request's least wait: as if every seat were free now, and only its own flow were waiting."""
        flow = self.flows.get(self.flow_name(job))
        rows_ahead = sum(lane.rows for lane in flow.lanes.values()) if flow else 0
        return rows_ahead // seat_count * self._seat_s
