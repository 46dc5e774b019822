"""Futures for callers who wait at a rendezvous from a coroutine."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from unbatch.core.rendezvous import Rendezvous
from unbatch.core.timing import Clock
from unbatch_client.errors import DeadlineExceeded

Value = TypeVar("Value")

DEADLINE_PASSED = "No answer was ready within timeout_micros."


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


class _Waiter(WithdrawingFuture[Value]):
    id: int
    deadline: float


class Futures(Generic[Value]):
    """A future for each waiting id. Each ends exactly once: delivered, failed, expired or cancelled."""

    def __init__(self, on_abandoned: Callable[[int, bool], None] = lambda id, cancelled: None) -> None:
        """`on_abandoned(id, cancelled)` hears of each future that was cancelled or expired."""
        self._on_abandoned = on_abandoned
        self._rendezvous: Rendezvous[_Waiter[Value]] = Rendezvous(Clock(), self._on_expired)
        self._waiters = self._rendezvous.waiters

    def __len__(self) -> int:
        return len(self._waiters)

    def __contains__(self, id: int) -> bool:
        return id in self._waiters

    def wait(self, id: int, deadline: float) -> asyncio.Future[Value]:
        """`id` must not be waiting already. `deadline` is on the loop's clock."""
        future: _Waiter[Value] = _Waiter(partial(self._on_cancelled, id))
        future.id, future.deadline = id, deadline
        self._rendezvous.add({id: future})
        return future

    def deliver(self, id: int, value: Value) -> bool:
        """Returns whether anyone was waiting."""
        if future := self._waiters.pop(id, None):
            future.set_result(value)
        return future is not None

    def fail(self, id: int, error: BaseException) -> bool:
        """Returns whether anyone was waiting."""
        if future := self._waiters.pop(id, None):
            future.set_exception(error)
        return future is not None

    def close(self) -> None:
        """Takes the timer off the loop. Call it when nobody is waiting."""
        self._rendezvous.close()

    def _on_cancelled(self, id: int) -> None:
        if self._waiters.pop(id, None):
            self._on_abandoned(id, True)

    def _on_expired(self, future: _Waiter[Value]) -> None:
        future.set_exception(DeadlineExceeded(DEADLINE_PASSED))
        self._on_abandoned(future.id, False)
