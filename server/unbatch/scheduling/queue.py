"""The waiting requests, kept so that no operation depends on how many there are.

Requests wait in flows. A flow holds requests of one priority and about the same timeout, so
within it arrival order is deadline order, near enough. Requests larger than a batch have a
flow of their own, where they take turns. Each flow is also indexed by batch key, into lanes.
"""

from collections import OrderedDict
from collections.abc import Hashable

from unbatch.models.request import Request

_UNSTATED, _LARGE = -1, -2  # in place of a timeout's class
_LOWEST_PRIORITY = 256  # which also bounds the number of flows


class Flow:
    def __init__(self, priority: int, timeout_class: int) -> None:
        self.priority = priority
        self.has_no_stated_deadline = timeout_class == _UNSTATED
        self.requests: OrderedDict[int, Request] = OrderedDict()
        self.lanes: dict[Hashable, OrderedDict[int, Request]] = {}
        self.turns_missed = 0

    @property
    def oldest(self) -> Request:
        return next(iter(self.requests.values()))

    @property
    def urgency(self) -> float:
        """The oldest request's deadline, put back by the time that its earlier pieces took."""
        oldest = self.oldest
        return oldest.deadline + (oldest.queued_at - oldest.arrived_at)


def flow_of(request: Request, is_large: bool) -> tuple[int, int]:
    priority = min(request.priority, _LOWEST_PRIORITY - 1) or _LOWEST_PRIORITY
    if is_large:
        return priority, _LARGE
    return priority, _UNSTATED if request.timeout_micros is None else request.timeout_micros.bit_length()


class Queue:
    def __init__(self) -> None:
        self.flows: dict[Hashable, Flow] = {}  # none is empty
        self.rows = 0
        self.nbytes = 0

    def add(self, request: Request) -> None:
        flow = self.flows.get(request.flow)
        if flow is None:
            flow = self.flows[request.flow] = Flow(*request.flow)
        lane = flow.lanes.get(request.key)
        if lane is None:
            lane = flow.lanes[request.key] = OrderedDict()
        flow.requests[request.id] = lane[request.id] = request
        self.rows += request.rows
        self.nbytes += request.nbytes

    def clear(self) -> None:
        self.flows.clear()
        self.rows = self.nbytes = 0

    def remove(self, request: Request) -> Request | None:
        """Removes and returns whatever is queued under the request's id: itself, or the rest of it."""
        flow = self.flows.get(request.flow)
        queued = flow.requests.pop(request.id, None) if flow else None
        if flow is None or queued is None:
            return None
        lane = flow.lanes[request.key]
        del lane[request.id]
        if not lane:
            del flow.lanes[request.key]
            if not flow.requests:
                del self.flows[request.flow]
        self.rows -= queued.rows
        self.nbytes -= queued.nbytes
        return queued
