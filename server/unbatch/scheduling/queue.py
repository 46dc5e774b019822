"""The waiting requests, kept so that no operation depends on how many there are.

Requests wait in flows, which take turns to lead a batch, so a flood delays only requests like its
own. A flow holds requests of one priority, about the same timeout and about the same rows, and
either common batch keys or rare ones. Within it, arrival order is deadline order, near enough,
except that a request that has started stays at the front. Each flow is also indexed by key, into lanes.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from unbatch.models.settings import ModelSettings
from unbatch.scheduling.job import Job
from unbatch.scheduling.key_counts import KeyCounts
from unbatch.scheduling.turns import Claim, rank_of

_SMALL_REQUESTS_PER_BATCH = 8


class FlowName(NamedTuple):
    rank: int
    timeout_class: int | None  # one for each doubling
    size_class: int  # one for each quadrupling
    has_common_keys: bool


class Lane:
    def __init__(self) -> None:
        self.jobs: OrderedDict[int, Job] = OrderedDict()
        self.rows = 0
        self.elements = 0


class Flow(Claim):
    def __init__(self, name: FlowName) -> None:
        super().__init__(name.rank)
        self.has_no_stated_deadline = name.timeout_class is None
        self.jobs: OrderedDict[int, Job] = OrderedDict()
        self.lanes: dict[Hashable, Lane] = {}

    @property
    def oldest(self) -> Job:
        return next(iter(self.jobs.values()))

    @property
    def deadline(self) -> float:
        return self.oldest.deadline

    @property
    def is_part_way(self) -> bool:
        return self.oldest.whole is not None


class Queue:
    """Below capacity, all who have arrived usually run together, so filing waits until someone looks."""

    def __init__(self, settings: ModelSettings) -> None:
        self.rows = 0
        self.nbytes = 0
        self._max_rows = settings.max_rows
        self._keeps_arrival_order = settings.batch_timeout_micros is not None  # as TensorFlow does
        self._key_counts = KeyCounts()
        self._flows: dict[Hashable, Flow] = {}  # none is empty
        self._unfiled: list[Job] = []

    @property
    def flows(self) -> dict[Hashable, Flow]:
        if self._unfiled:
            self._file_arrivals()
        return self._flows

    def flow_name(self, job: Job) -> FlowName:
        """Of the flow that a new request would join."""
        rank, rows = rank_of(job.request.priority), job.layout.rows
        timeout_micros = job.request.timeout_micros
        timeout_class = None if timeout_micros is None else timeout_micros.bit_length()
        if self._keeps_arrival_order:
            return FlowName(rank, timeout_class, rows > self._max_rows, True)
        doublings = ((rows * _SMALL_REQUESTS_PER_BATCH - 1) // self._max_rows).bit_length()
        return FlowName(rank, timeout_class, (doublings + 1) // 2, self._key_counts.is_common(job.layout.key))

    def only_new_arrivals(self) -> list[Job]:
        """The whole queue in order of arrival, if nobody has looked at it yet. Otherwise nothing."""
        return [] if self._flows else self._unfiled

    def add(self, jobs: Sequence[Job], rows: int, nbytes: int) -> None:
        """`rows` and `nbytes` are the jobs' totals."""
        self._unfiled += jobs
        self.rows += rows
        self.nbytes += nbytes

    def put_back(self, rest: Job) -> None:
        """Queues a request again, or what is left of one, at the front of its flow."""
        rest.flow = rest.flow or self.flow_name(rest)  # it may have left before it was filed
        assert isinstance(rest.flow, FlowName)
        flow, lane = self._flow_and_lane(rest.flow, rest.layout.key)
        for jobs in (flow.jobs, lane.jobs):
            jobs[rest.id] = rest
            jobs.move_to_end(rest.id, last=False)
        lane.rows += rest.layout.rows
        lane.elements += rest.layout.rows * rest.layout.length
        self.rows += rest.layout.rows
        self.nbytes += rest.layout.nbytes

    def clear(self) -> None:
        self._flows, self._unfiled, self.rows, self.nbytes = {}, [], 0, 0

    def remove(self, job: Job) -> Job | None:
        """Removes and returns whatever is queued under the job's id: itself, or the rest of it."""
        flow = (self.flows if self._unfiled else self._flows).get(job.flow)
        if flow is None or (queued := flow.jobs.pop(job.id, None)) is None:
            return None
        layout = queued.layout
        lane = flow.lanes[layout.key]
        del lane.jobs[job.id]
        lane.rows -= layout.rows
        lane.elements -= layout.rows * layout.length
        if not lane.rows:
            del flow.lanes[layout.key]
            if not flow.jobs:
                del self._flows[job.flow]
        self.rows -= layout.rows
        self.nbytes -= layout.nbytes
        return queued

    def _file_arrivals(self) -> None:
        # Most arrivals are alike, so the place is worked out once for each kind.
        places: dict[Hashable, tuple[FlowName, Flow, Lane]] = {}
        for job in self._unfiled:
            layout, timeout_micros = job.layout, job.request.timeout_micros
            timeout_class = None if timeout_micros is None else timeout_micros.bit_length()
            kind = layout.key, layout.rows, job.request.priority, timeout_class
            if (place := places.get(kind)) is None:
                self._key_counts.add(layout.key)
                name = self.flow_name(job)
                place = places[kind] = name, *self._flow_and_lane(name, layout.key)
            job.flow, flow, lane = place
            flow.jobs[job.id] = lane.jobs[job.id] = job
            lane.rows += layout.rows
            lane.elements += layout.rows * layout.length
        self._unfiled = []

    def _flow_and_lane(self, name: FlowName, key: Hashable) -> tuple[Flow, Lane]:
        flow = self._flows.get(name) or self._flows.setdefault(name, Flow(name))
        return flow, flow.lanes.get(key) or flow.lanes.setdefault(key, Lane())
