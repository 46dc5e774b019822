"""Slows down callers who keep sending requests that harm others, by holding back their errors.

The server can't tell callers apart, but one who waits for each reply sends no faster than the replies
come. So after a harmful request's error, the next such error waits for several times the time that
was lost. An occasional one is never held, and none is held up to its deadline.
"""

import heapq
import math

from unbatch.core.timing import Clock
from unbatch.engine.open_requests import OpenRequests
from unbatch.scheduling.job import Job
from unbatch_client.errors import UnbatchError

_PAUSE_PER_TIME_LOST = 8
_SHARE_OF_TIME_LEFT = 0.9


class HeldErrors:
    def __init__(
        self, open_requests: OpenRequests, clock: Clock, *, grace_s: float, max_hold_s: float
    ) -> None:
        """Errors go at once until the pauses owed add up to `grace_s`."""
        self._open = open_requests
        self._clock = clock
        self._grace_s = grace_s
        self._max_hold_s = max_hold_s
        self._paid_up_at = -math.inf
        self._errors: dict[int, UnbatchError] = {}
        self._due: list[tuple[float, int]] = []  # a heap
        self._alarm = clock.alarm(self._release_due)

    def fail(self, job: Job, error: UnbatchError, lost_s: float, now: float) -> bool:
        """Ends an open request, now or later. True means later."""
        if job.id in self._errors:  # another of its pieces failed too
            return True
        owed_s = min(max(0.0, self._paid_up_at - now), self._grace_s + self._max_hold_s)
        self._paid_up_at = now + owed_s + _PAUSE_PER_TIME_LOST * lost_s
        hold_s = min(owed_s - self._grace_s, _SHARE_OF_TIME_LEFT * (job.deadline - now))
        if hold_s <= 0:
            self._open.fail(job.id, error)
            return False
        self._open.forget_progress(job)
        self._errors[job.id] = error
        heapq.heappush(self._due, (now + hold_s, job.id))
        self._alarm.set(self._due[0][0])
        return True

    def stop_holding(self) -> None:
        self._max_hold_s = 0
        self._release(until=math.inf)
        self._alarm.close()

    def _release_due(self) -> None:
        self._release(until=self._clock.now())
        if self._due:
            self._alarm.set(self._due[0][0])

    def _release(self, until: float) -> None:
        while self._due and self._due[0][0] <= until:
            _, id = heapq.heappop(self._due)
            self._open.fail(id, self._errors.pop(id))
