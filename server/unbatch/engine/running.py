"""The batches that are running now, and the watch for one that hangs.

A batch that is well past its expected time is overdue. Its worker is killed once nobody is waiting
for it any more, so slow work that would meet its deadline is left alone. A stated
max_compute_micros replaces both conditions. Time in a debugger doesn't count.
"""

import math
from collections.abc import Callable, Container, Sequence

import msgspec

from unbatch.batching.batch import Batch
from unbatch.core.timing import Clock
from unbatch.engine.failures.retries import Attempt
from unbatch.scheduling.cost_table import CostTable
from unbatch.scheduling.hang_limit import MAX_EXCUSED_S, first_batch_overdue_after_s, overdue_after_s
from unbatch.scheduling.job import Job
from unbatch.workers.process import WorkerProcess

_QUICK_BATCH_S = 0.0003
_RECHECK_S = 0.25
_GRACE_AFTER_PAUSE_S = 1.0


class RunningBatch(msgspec.Struct):
    attempt: Attempt
    batch: Batch
    size: int  # in elements, padding included
    started_at: float
    expected_s: float
    check_at: float  # for a hang


# Each is told of every batch in this process that ends, and of the time.
batch_watchers: list[Callable[[RunningBatch, float], None]] = []


def mark_started(jobs: Sequence[Job], batch_rows: int, now: float) -> None:
    for job in jobs:
        whole = job.whole or job
        whole.started_at = whole.started_at or now
        if batch_rows > whole.batch_size:
            whole.batch_size = batch_rows


class RunningBatches:
    def __init__(
        self,
        max_compute_micros: int | None,
        costs: CostTable,
        open_ids: Container[int],
        clock: Clock,
        has_own_core: bool,
    ) -> None:
        self.are_quick = False  # going by the last one
        self.by_worker: dict[WorkerProcess, RunningBatch] = {}
        self._stated_limit_s = (max_compute_micros or 0) / 1e6
        self._first_batch_s: float | None = None
        self._costs = costs
        self._open_ids = open_ids
        self._clock = clock
        self._alarm = clock.alarm(self._kill_hung)
        self._has_own_core = has_own_core
        self._stay_awake = clock.alarm(lambda: None, precise=True)

    def start(self, worker: WorkerProcess, attempt: Attempt, batch: Batch, size: int, now: float) -> None:
        expected_s = self._costs.of(attempt.jobs[0].layout.key).expected_s(size)
        limit_s = overdue_after_s(expected_s)
        if not worker.batches_run:
            limit_s = max(limit_s, first_batch_overdue_after_s(self._first_batch_s))
        worker.batches_run += 1
        worker.on_pause = self._excuse
        check_at = now + (self._stated_limit_s or limit_s)
        self.by_worker[worker] = RunningBatch(attempt, batch, size, now, expected_s, check_at)
        if check_at < self._alarm.due_at:
            self._alarm.set(check_at)
        self.are_quick = expected_s < _QUICK_BATCH_S
        if self.are_quick and self._has_own_core:
            self._stay_awake.set(now + _QUICK_BATCH_S)  # waking would take about as long as the batch

    def finish(self, worker: WorkerProcess, now: float) -> RunningBatch:
        running = self.by_worker.pop(worker)
        self._stay_awake.clear()
        if self._first_batch_s is None and worker.is_alive:
            self._first_batch_s = now - running.started_at
        for watcher in batch_watchers:
            watcher(running, now)
        return running

    def earliest_end(self, now: float) -> float:
        """The earliest time at which a worker could be free."""
        ends = (
            each.started_at + self._costs.of(each.attempt.jobs[0].layout.key).at_best_s(each.size)
            for each in self.by_worker.values()
        )
        return max(now, min(ends, default=now))

    def elapsed_s(self, now: float) -> float:
        """The time that the running batches have taken so far, summed."""
        return sum(now - each.started_at for each in self.by_worker.values())

    def stuck_count(self, now: float) -> int:
        """The live workers whose batch is half way to being overdue, or further."""
        return sum(
            worker.is_alive and now - each.started_at > overdue_after_s(each.expected_s) / 2
            for worker, each in self.by_worker.items()
        )

    def close(self) -> None:
        self._alarm.close()
        self._stay_awake.close()

    def _excuse(self, worker: WorkerProcess, paused_s: float) -> None:
        """As if the batch had started later. Or the scheduler would expect the next to take as long."""
        if running := self.by_worker.get(worker):
            running.started_at += paused_s
            running.check_at = max(running.check_at + paused_s, self._clock.now() + _GRACE_AFTER_PAUSE_S)

    def _kill_hung(self) -> None:
        now = self._clock.now()
        for worker, running in self.by_worker.items():
            if now < running.check_at:
                continue
            if reason := self._reason_to_kill(running, now - running.started_at):
                worker.kill(reason)
            running.check_at = math.inf if reason else now + _RECHECK_S
        self._alarm.set(min((each.check_at for each in self.by_worker.values()), default=math.inf))

    def _reason_to_kill(self, overdue: RunningBatch, elapsed_s: float) -> str | None:
        if self._stated_limit_s:
            return f"It ran for longer than max_compute_micros ({self._stated_limit_s:.3g} s)."
        if not any(job.id in self._open_ids for job in overdue.attempt.jobs):
            return f"It hung: it was still running after {elapsed_s:.0f} s, when nobody was waiting for it."
        if elapsed_s >= MAX_EXCUSED_S:
            return f"It ran for {elapsed_s:.0f} s. To allow longer, set max_compute_micros."
        return None
