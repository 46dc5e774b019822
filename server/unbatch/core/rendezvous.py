"""Where callers wait, by id and until a deadline, for their part of a batch.

All waiters share one timer. Most leave long before their deadline, so deadlines are sorted only
when that timer fires, and only for those who are still there.
"""

import heapq
import itertools
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

from unbatch.core.timing import Clock

_SPARE_ENTRIES = 256

new_id = itertools.count(1).__next__  # an id that nobody in this process has had


class HasDeadline(Protocol):
    deadline: float


Waiter = TypeVar("Waiter", bound=HasDeadline)


class Rendezvous(Generic[Waiter]):
    """A wait ends when it is removed from `waiters`: by whoever answers or cancels it, or by its deadline."""

    def __init__(self, clock: Clock, on_expired: Callable[[Waiter], None]) -> None:
        self.waiters: dict[int, Waiter] = {}
        self._on_expired = on_expired
        self._clock = clock
        # Both of these may still hold ids whose wait has ended.
        self._unsorted: list[int] = []
        self._deadlines: list[tuple[float, int]] = []  # a heap
        self._alarm = clock.alarm(self._expire)

    def add(self, waiters: Mapping[int, Waiter]) -> None:
        """Adds one waiter or more, under ids that are not waiting already."""
        if len(self._unsorted) + len(self._deadlines) > 2 * len(self.waiters) + _SPARE_ENTRIES:
            self._unsorted, self._deadlines = list(self.waiters), []
        self.waiters.update(waiters)
        self._unsorted += waiters
        earliest = min([waiter.deadline for waiter in waiters.values()])
        if earliest < self._alarm.due_at:
            self._alarm.set(earliest)

    def expire_if_due(self, now: float) -> None:
        """Ends the waits that are past their deadline, without waiting for the timer's next tick."""
        if now >= self._alarm.due_at:
            self._alarm.clear()
            self._expire()

    def close(self) -> None:
        """Takes the timer off the loop. Call it when nobody is waiting."""
        self._unsorted, self._deadlines = [], []
        self._alarm.close()

    def _expire(self) -> None:
        now, waiters, expired = self._clock.now(), self.waiters, []
        for id in self._unsorted:
            if id in waiters:
                heapq.heappush(self._deadlines, (waiters[id].deadline, id))
        self._unsorted.clear()
        while self._deadlines:
            deadline, id = self._deadlines[0]
            # The id may have ended, or have been used again with another deadline.
            if id in waiters and waiters[id].deadline == deadline:
                if deadline > now:
                    self._alarm.set(deadline)
                    break
                expired.append(waiters.pop(id))
            heapq.heappop(self._deadlines)
        for waiter in expired:
            self._on_expired(waiter)
