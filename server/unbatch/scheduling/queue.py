"""The waiting requests, kept so that no operation depends on how many there are.

Requests wait in flows. A flow holds requests of one priority and about the same timeout, so
within it arrival order is deadline order, near enough. Requests larger than a batch have a
flow of their own, where they take turns. Each flow is also indexed by batch key, into lanes.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable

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
    def __init__(self) -> None:
        self.flows: dict[Hashable, Flow] = {}  # none is empty
        self.rows = 0
        self.nbytes = 0

    def add(self, jobs: Iterable[Job]) -> None:
        flows, rows, nbytes = self.flows, 0, 0
        for job in jobs:
            layout = job.layout
            flow = flows.get(job.flow) or flows.setdefault(job.flow, Flow(*job.flow))
            lane = flow.lanes.get(layout.key) or flow.lanes.setdefault(layout.key, OrderedDict())
            flow.jobs[job.id] = lane[job.id] = job
            rows += layout.rows
            nbytes += layout.nbytes
        self.rows += rows
        self.nbytes += nbytes

    def clear(self) -> None:
        self.flows.clear()
        self.rows = self.nbytes = 0

    def remove(self, job: Job) -> Job | None:
        """Removes and returns whatever is queued under the request's id: itself, or the rest of it."""
        flow = self.flows.get(job.flow)
        queued = flow.jobs.pop(job.id, None) if flow else None
        if flow is None or queued is None:
            return None
        lane = flow.lanes[job.layout.key]
        del lane[job.id]
        if not lane:
            del flow.lanes[job.layout.key]
            if not flow.jobs:
                del self.flows[job.flow]
        self.rows -= queued.layout.rows
        self.nbytes -= queued.layout.nbytes
        return queued
