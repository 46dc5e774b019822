"""The batches that are running now, and the watch kept on them."""

import math
import time

import msgspec

from unbatch.engine.batches import Batch
from unbatch.ops.timing import Alarm
from unbatch.workers.process import WorkerProcess

FIRST_BATCH_LIMIT_S = 300.0  # it may compile kernels or fill caches
_LEAST_LIMIT_S = 20.0
_TIMES_THE_SLOWEST = 20
_QUICK_BATCH_S = 0.0003


class Flight(msgspec.Struct):
    batch: Batch
    size: int
    started_at: float
    hung_at: float


class Flights:
    """Kills a worker whose batch runs past max_compute_micros."""

    def __init__(self, max_compute_micros: int | None, has_own_core: bool) -> None:
        self.running: dict[WorkerProcess, Flight] = {}
        self.are_quick = False  # going by the last one
        self._limit_s = max_compute_micros / 1e6 if max_compute_micros else None
        self._slowest_s = 0.0
        self._alarm = Alarm(self._kill_hung)
        self._has_own_core = has_own_core
        self._stay_awake = Alarm(lambda: None, precise=True)

    def start(self, worker: WorkerProcess, batch: Batch, size: int, expected_s: float, now: float) -> None:
        limit_s = self._limit_s or self._automatic_limit_s(worker, batch)
        worker.batches_run += 1
        self.running[worker] = Flight(batch, size, now, now + limit_s)
        if now + limit_s < self._alarm.due_at:
            self._alarm.set(now + limit_s)
        self.are_quick = expected_s < _QUICK_BATCH_S
        if self.are_quick and self._has_own_core:
            self._stay_awake.set(now + _QUICK_BATCH_S)  # waking would take about as long as the batch

    def finish(self, worker: WorkerProcess, now: float) -> Flight:
        flight = self.running.pop(worker)
        self._stay_awake.clear()
        if worker.is_alive:
            self._slowest_s = max(self._slowest_s, now - flight.started_at)
        return flight

    def close(self) -> None:
        self._alarm.close()
        self._stay_awake.close()

    def _automatic_limit_s(self, worker: WorkerProcess, batch: Batch) -> float:
        # A request that hung one worker is the first batch of the next, and must not hold it for minutes.
        # The slowest batch seen includes a first batch, so it allows for a slow start.
        is_suspect = self._slowest_s and batch.requests[0].crashes
        least_s = _LEAST_LIMIT_S if worker.batches_run or is_suspect else FIRST_BATCH_LIMIT_S
        return max(least_s, _TIMES_THE_SLOWEST * self._slowest_s)

    def _kill_hung(self) -> None:
        now = time.monotonic()
        for worker, flight in self.running.items():
            if now >= flight.hung_at:
                limit_s = flight.hung_at - flight.started_at
                worker.kill(f"It ran for longer than max_compute_micros ({limit_s:.3g} s).")
                flight.hung_at = math.inf
        self._alarm.set(min((flight.hung_at for flight in self.running.values()), default=math.inf))
