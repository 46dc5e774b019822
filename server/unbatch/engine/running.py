"""The batches that are running now."""

from collections.abc import Callable, Container, Sequence

from unbatch.batching.batch import Batch
from unbatch.core.timing import Clock
from unbatch.engine.failures.retries import Attempt
from unbatch.engine.hang_watch import HangWatch, Work
from unbatch.scheduling.cost import QUICK_BATCH_S
from unbatch.scheduling.cost_table import CostTable
from unbatch.scheduling.hang_limit import first_batch_overdue_after_s, overdue_after_s
from unbatch.scheduling.job import Job
from unbatch.workers.polling import POLL_S
from unbatch.workers.process import WorkerProcess


class RunningBatch(Work):
    attempt: Attempt
    batch: Batch
    size: int  # in elements, padding included
    expected_s: float


# Each is told of every batch in this process that ends, and of the time.
batch_watchers: list[Callable[[RunningBatch, float], None]] = []


def mark_started(jobs: Sequence[Job], batch_rows: int, now: float) -> None:
    for job in jobs:
        whole = job.whole or job
        whole.started_at = whole.started_at or now
        if batch_rows > whole.batch_size:
            whole.batch_size = batch_rows


class RunningBatches(HangWatch[RunningBatch]):
    def __init__(
        self,
        max_compute_micros: int | None,
        costs: CostTable,
        open_ids: Container[int],
        clock: Clock,
        has_own_core: bool,
    ) -> None:
        super().__init__(max_compute_micros, clock)
        self.are_quick = False  # going by the last one
        self._first_batch_s: float | None = None
        self._costs = costs
        self._open_ids = open_ids
        self._has_own_core = has_own_core
        self._stay_awake = clock.alarm(lambda: None, precise=True)

    def start(
        self, worker: WorkerProcess, attempt: Attempt, batch: Batch, size: int, now: float
    ) -> RunningBatch:
        cost = self._costs.of(attempt.jobs[0].layout.key)
        expected_s = batch.model_calls * cost.expected_s(size / batch.model_calls)
        limit_s = overdue_after_s(expected_s)
        running = RunningBatch(attempt, batch, size, expected_s, started_at=now, overdue_after_s=limit_s)
        self._watch(
            worker, running, 0 if worker.batches_run else first_batch_overdue_after_s(self._first_batch_s)
        )
        self.are_quick = expected_s < QUICK_BATCH_S
        if expected_s < POLL_S and self._has_own_core:
            self._stay_awake.set(now + POLL_S)  # waking would take about as long as the batch
        return running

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

    def close(self) -> None:
        super().close()
        self._stay_awake.close()

    def _is_excused(self, overdue: RunningBatch, now: float) -> bool:
        return any(job.id in self._open_ids for job in overdue.attempt.jobs)
