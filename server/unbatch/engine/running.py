"""The batches that are running now, and the watch kept on them."""

import math

import msgspec

from unbatch.batching.batch import Batch
from unbatch.core.timing import Clock
from unbatch.engine.retries import Attempt
from unbatch.scheduling.cost import CostModel
from unbatch.scheduling.hang_limit import HangLimit
from unbatch.workers.process import WorkerProcess

_QUICK_BATCH_S = 0.0003


class RunningBatch(msgspec.Struct):
    attempt: Attempt
    batch: Batch
    size: int  # in elements, padding included
    started_at: float
    hung_at: float


class RunningBatches:
    """Kills a worker whose batch runs past max_compute_micros."""

    def __init__(
        self, max_compute_micros: int | None, cost: CostModel, clock: Clock, has_own_core: bool
    ) -> None:
        self.are_quick = False  # going by the last one
        self._by_worker: dict[WorkerProcess, RunningBatch] = {}
        self._hang_limit = HangLimit(max_compute_micros)
        self._cost = cost
        self._clock = clock
        self._alarm = clock.alarm(self._kill_hung)
        self._has_own_core = has_own_core
        self._stay_awake = clock.alarm(lambda: None, precise=True)

    def start(self, worker: WorkerProcess, attempt: Attempt, batch: Batch, size: int, now: float) -> None:
        hung_at = now + self._hang_limit.limit_s(
            is_workers_first=not worker.batches_run, has_crashed_before=attempt.jobs[0].crashes > 0
        )
        worker.batches_run += 1
        self._by_worker[worker] = RunningBatch(attempt, batch, size, now, hung_at)
        if hung_at < self._alarm.due_at:
            self._alarm.set(hung_at)
        self.are_quick = self._cost.expected_s(size) < _QUICK_BATCH_S
        if self.are_quick and self._has_own_core:
            self._stay_awake.set(now + _QUICK_BATCH_S)  # waking would take about as long as the batch

    def finish(self, worker: WorkerProcess, now: float) -> RunningBatch:
        running = self._by_worker.pop(worker)
        self._stay_awake.clear()
        if worker.is_alive:
            self._hang_limit.observe(now - running.started_at)
        return running

    def earliest_end(self, now: float) -> float:
        """The earliest time at which a worker could be free."""
        ends = (each.started_at + self._cost.at_best_s(each.size) for each in self._by_worker.values())
        return max(now, min(ends, default=now))

    def elapsed_s(self, now: float) -> float:
        """The time that the running batches have taken so far, summed."""
        return sum(now - each.started_at for each in self._by_worker.values())

    def close(self) -> None:
        self._alarm.close()
        self._stay_awake.close()

    def _kill_hung(self) -> None:
        now = self._clock.now()
        for worker, running in self._by_worker.items():
            if now >= running.hung_at:
                limit_s = running.hung_at - running.started_at
                worker.kill(f"It ran for longer than max_compute_micros ({limit_s:.3g} s).")
                running.hung_at = math.inf
        self._alarm.set(min((each.hung_at for each in self._by_worker.values()), default=math.inf))
