"""Where callers wait, by id and until a deadline, for their part of a batch.

Each waiter ends exactly once: delivered, failed, expired or cancelled. All waiters share one
timer, because a timer each would cost more than the rest of the bookkeeping together.
"""

import asyncio
import heapq
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from unbatch.ops.timing import Alarm, clock_of
from unbatch_client.errors import DeadlineExceeded

Value = TypeVar("Value")
Value_contra = TypeVar("Value_contra", contravariant=True)


class Waiter(Protocol[Value_contra]):
    """A future, or anything else that can be told how a wait ended. Neither method may raise."""

    def set_result(self, value: Value_contra, /) -> None: ...

    def set_exception(self, error: BaseException, /) -> None: ...


class WithdrawingFuture(asyncio.Future[Value]):
    """A future that calls `withdraw` as it is cancelled, not a turn of the loop later."""

    def __init__(self, withdraw: Callable[[], None]) -> None:
        super().__init__()
        self._withdraw = withdraw

    def cancel(self, msg: Any = None) -> bool:
        if not super().cancel(msg):
            return False
        self._withdraw()
        return True


class Rendezvous(Generic[Value]):
    def __init__(self, on_abandoned: Callable[[int, bool], None] = lambda id, cancelled: None) -> None:
        """`on_abandoned(id, cancelled)` hears of each waiter that was cancelled or expired."""
        self._on_abandoned = on_abandoned
        self._clock = clock_of(asyncio.get_running_loop())
        self._waiters: dict[int, tuple[float, Waiter[Value]]] = {}
        self._deadlines: list[tuple[float, int]] = []  # a heap that also holds ids which have ended
        self._alarm = Alarm(self._expire)

    def __len__(self) -> int:
        return len(self._waiters)

    def __contains__(self, id: int) -> bool:
        return id in self._waiters

    def add(self, id: int, deadline: float, waiter: Waiter[Value]) -> None:
        """`id` must not be waiting already. `deadline` is on the loop's clock."""
        if len(self._deadlines) > 2 * len(self._waiters) + 256:
            self._deadlines = sorted([(entry[0], id) for id, entry in self._waiters.items()])
        self._waiters[id] = (deadline, waiter)
        heapq.heappush(self._deadlines, (deadline, id))
        if deadline < self._alarm.due_at:
            self._alarm.set(deadline)

    def wait(self, id: int, deadline: float) -> asyncio.Future[Value]:
        """`add`, for a coroutine."""
        future: asyncio.Future[Value] = WithdrawingFuture(partial(self.cancel, id))
        self.add(id, deadline, future)
        return future

    def cancel(self, id: int) -> None:
        if self._waiters.pop(id, None):
            self._on_abandoned(id, True)

    def deliver(self, id: int, value: Value) -> bool:
        """Returns whether anyone was waiting."""
        entry = self._waiters.pop(id, None)
        if entry:
            entry[1].set_result(value)
        return entry is not None

    def fail(self, id: int, error: BaseException) -> bool:
        """Returns whether anyone was waiting."""
        entry = self._waiters.pop(id, None)
        if entry:
            entry[1].set_exception(error)
        return entry is not None

    def expire_if_due(self, now: float) -> None:
        """Fails the waiters that are past their deadline, without waiting for the timer's next tick."""
        if now >= self._alarm.due_at:
            self._alarm.clear()
            self._expire()

    def close(self) -> None:
        """Takes the timer off the loop. Call it when nobody is waiting."""
        self._deadlines.clear()
        self._alarm.close()

    def _expire(self) -> None:
        now = self._clock()
        while self._deadlines:
            deadline, id = self._deadlines[0]
            # The id may have ended, or have been used again with another deadline.
            is_waiting = id in self._waiters and self._waiters[id][0] == deadline
            if is_waiting and deadline > now:
                self._alarm.set(deadline)
                return
            heapq.heappop(self._deadlines)
            if is_waiting:
                self.fail(id, DeadlineExceeded("No answer was ready within timeout_micros."))
                self._on_abandoned(id, False)
