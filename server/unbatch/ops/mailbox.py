"""A rendezvous at which either side may come first."""

import asyncio
from collections import OrderedDict

from unbatch.core.futures import Futures
from unbatch.core.rows import Tensor
from unbatch.core.timing import Alarm, clock_of


class Mailbox:
    """Tensors wait for their callers, and callers for their tensors, each for `timeout_micros` at most."""

    def __init__(self, timeout_micros: int) -> None:
        self._timeout_s = timeout_micros / 1e6
        self._loop = asyncio.get_running_loop()
        self._clock = clock_of(self._loop)
        self._waiters: Futures[Tensor] = Futures(on_abandoned=lambda *_: self._stop_idle_timers())
        # All wait equally long, so the order of arrival is the order of expiry.
        self._unclaimed: OrderedDict[int, tuple[float, Tensor]] = OrderedDict()
        self._alarm = Alarm(self._expire)

    def holds(self, id: int) -> bool:
        return id in self._unclaimed

    def is_awaited(self, id: int) -> bool:
        return id in self._waiters

    def put(self, id: int, tensor: Tensor) -> None:
        """The mailbox must not hold `id` already."""
        if self._waiters.deliver(id, tensor):
            self._stop_idle_timers()
            return
        deadline = self._clock() + self._timeout_s
        self._unclaimed[id] = (deadline, tensor)
        self._alarm.set(min(deadline, self._alarm.due_at))

    def take(self, id: int) -> asyncio.Future[Tensor]:
        """`id` must not be awaited already. The future is done at once if the tensor is here."""
        if id not in self._unclaimed:
            return self._waiters.wait(id, self._clock() + self._timeout_s)
        future = self._loop.create_future()
        future.set_result(self._unclaimed.pop(id)[1])
        self._stop_idle_timers()
        return future

    def _expire(self) -> None:
        now = self._clock()
        while self._unclaimed:
            deadline, _ = next(iter(self._unclaimed.values()))
            if deadline > now:
                self._alarm.set(deadline)
                return
            self._unclaimed.popitem(last=False)

    def _stop_idle_timers(self) -> None:
        if not self._waiters:
            self._waiters.close()
        if not self._unclaimed:
            self._alarm.close()
