"""The waiting requests, kept so that no operation depends on how many there are.

Requests wait in flows. A flow holds requests of one priority and about the same timeout, so
within it arrival order is deadline order, near enough. Requests larger than a batch have a
flow of their own, where they take turns. Each flow is also indexed by batch key, into lanes.
"""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

from unbatch.models.request import Request
from unbatch.scheduling.job import Job

_UNSTATED, _LARGE = -1, -2  # in place of a timeout's class
_NO_PRIORITY = 256  # after every stated one. This also bounds the number of flows.


class Flow:
    def __init__(self, priority: int, timeout_class: int) -> None:
        self.priority = priority
        self.has_no_stated_deadline = timeout_class == _UNSTATED
        self.jobs: OrderedDict[int, Job] = OrderedDict()
        self.lanes: dict[Hashable, OrderedDict[int, Job]] = {}
        self.turns_missed = 0

    @property
    def oldest(self) -> Job:
        return next(iter(self.jobs.values()))

    @property
    def urgency(self) -> float:
        """The oldest request's deadline, put back by the time that its earlier pieces took."""
        oldest = self.oldest
        return oldest.deadline + (oldest.queued_at - oldest.request.arrived_at if oldest.whole else 0)


def flow_of(request: Request, max_rows: int) -> tuple[int, int]:
    """The priority and the timeout's class that name a request's flow."""
    priority, timeout_micros = request.priority or _NO_PRIORITY, request.timeout_micros
    if request.priority >= _NO_PRIORITY:
        priority = _NO_PRIORITY - 1
    if request.layout.rows > max_rows:
        return priority, _LARGE
    return priority, _UNSTATED if timeout_micros is None else timeout_micros.bit_length()


class Queue:
    """Below capacity, all who have arrived usually run together, so filing waits until someone looks."""

    def __init__(self, max_rows: int) -> None:
        self.rows = 0
        self.nbytes = 0
        self._max_rows = max_rows
        self._flows: dict[Hashable, Flow] = {}  # none is empty
        self._unfiled: list[Job] = []

    @property
    def flows(self) -> dict[Hashable, Flow]:
        flows = self._flows
        for job in self._unfiled:
            job.flow = name = flow_of((job.whole or job).request, self._max_rows)
            flow = flows.get(name) or flows.setdefault(name, Flow(*name))
            lane = flow.lanes.get(job.layout.key) or flow.lanes.setdefault(job.layout.key, OrderedDict())
            flow.jobs[job.id] = lane[job.id] = job
        self._unfiled = []
        return flows

    def only_new_arrivals(self) -> list[Job]:
        """The whole queue in order of arrival, if nobody has looked at it yet. Otherwise nothing."""
        return [] if self._flows else self._unfiled

    def add(self, jobs: Sequence[Job]) -> None:
        self._unfiled += jobs
        self.rows += sum([job.layout.rows for job in jobs])
        self.nbytes += sum([job.layout.nbytes for job in jobs])

    def clear(self) -> None:
        self._flows, self._unfiled, self.rows, self.nbytes = {}, [], 0, 0

    def remove(self, job: Job) -> Job | None:
        """Removes and returns whatever is queued under the job's id: itself, or the rest of it."""
        flow = self.flows.get(job.flow)
        queued = flow.jobs.pop(job.id, None) if flow else None
        if flow is None or queued is None:
            return None
        lane = flow.lanes[job.layout.key]
        del lane[job.id]
        if not lane:
            del flow.lanes[job.layout.key]
            if not flow.jobs:
                del self._flows[job.flow]
        self.rows -= queued.layout.rows
        self.nbytes -= queued.layout.nbytes
        return queued
