"""Keeps track of what each worker is running, a batch or a stream's step, and kills one that hangs.

Work that is well past its expected time is overdue. Its worker is killed unless a caller's deadline
excuses it, so slow work that would be in time is left alone. A stated max_compute_micros replaces both
conditions. Time in a debugger doesn't count.
"""

import math
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import msgspec

from unbatch.core.timing import Clock
from unbatch.scheduling.hang_limit import MAX_EXCUSED_S
from unbatch.workers.process import WorkerProcess

_RECHECK_S = 0.25
_GRACE_AFTER_PAUSE_S = 1.0


class Work(msgspec.Struct, kw_only=True):
    started_at: float
    overdue_after_s: float
    check_at: float = math.inf  # when to see whether it has hung


SomeWork = TypeVar("SomeWork", bound=Work)


class HangWatch(ABC, Generic[SomeWork]):
    def __init__(self, max_compute_micros: int | None, clock: Clock) -> None:
        self.by_worker: dict[WorkerProcess, SomeWork] = {}
        self._stated_limit_s = (max_compute_micros or 0) / 1e6
        self._clock = clock
        self._alarm = clock.alarm(self._kill_hung)

    def elapsed_s(self, now: float) -> float:
        """The time that the running work has taken so far, summed."""
        return sum(now - work.started_at for work in self.by_worker.values())

    def stuck_count(self, now: float) -> int:
        """The live workers whose work is half way to being overdue, or further."""
        return sum(
            worker.is_alive and now - work.started_at > work.overdue_after_s / 2
            for worker, work in self.by_worker.items()
        )

    def close(self) -> None:
        self._alarm.close()

    @abstractmethod
    def _is_excused(self, overdue: SomeWork, now: float) -> bool:
        """Whether a caller is prepared to wait longer for it."""

    def _watch(self, worker: WorkerProcess, work: SomeWork, least_limit_s: float = 0.0) -> None:
        """Call it as the work starts, and take it out of `by_worker` when it ends."""
        worker.batches_run += 1
        worker.on_pause = self._discount_pause
        self.by_worker[worker] = work
        work.check_at = work.started_at + (self._stated_limit_s or max(work.overdue_after_s, least_limit_s))
        if work.check_at < self._alarm.due_at:
            self._alarm.set(work.check_at)

    def _discount_pause(self, worker: WorkerProcess, paused_s: float) -> None:
        """Moves the start later too, or the scheduler would expect the next batch to take as long."""
        if work := self.by_worker.get(worker):
            work.started_at += paused_s
            work.check_at = max(work.check_at + paused_s, self._clock.now() + _GRACE_AFTER_PAUSE_S)

    def _kill_hung(self) -> None:
        now = self._clock.now()
        for worker, work in self.by_worker.items():
            if now < work.check_at:
                continue
            if reason := None if worker.is_copying else self._reason_to_kill(work, now):
                worker.kill(reason)
            work.check_at = math.inf if reason else now + _RECHECK_S
        self._alarm.set(min((work.check_at for work in self.by_worker.values()), default=math.inf))

    def _reason_to_kill(self, overdue: SomeWork, now: float) -> str | None:
        if self._stated_limit_s:
            return f"It ran for longer than max_compute_micros ({self._stated_limit_s:.3g} s)."
        elapsed_s = now - overdue.started_at
        if elapsed_s < MAX_EXCUSED_S and self._is_excused(overdue, now):
            return None
        return (
            f"It hung: it was still running after {elapsed_s:.0f} s. To allow longer, set max_compute_micros."
        )
