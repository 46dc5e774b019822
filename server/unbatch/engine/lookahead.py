"""Sends a busy worker its next batch just before it is free, so that it doesn't idle while one is gathered.

A batch that is chosen early misses those who arrive meanwhile. So this is done only under steady load, only
where gathering takes a noticeable share of a batch's time, and as late as it can be. The worker goes on to
that batch if its current one succeeds. If that fails or drags on, the batch is taken back for any worker.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from unbatch.batching.batch import Batch
from unbatch.checking.guard import Guard
from unbatch.core.timing import Clock
from unbatch.engine.failures.retries import Attempt, Retries
from unbatch.engine.running import RunningBatch, RunningBatches, mark_started
from unbatch.scheduling.job import Job
from unbatch.scheduling.scheduler import Scheduler
from unbatch.workers.pool import WorkerPool
from unbatch.workers.process import WorkerProcess

_IDLE_SHARE_WORTH_SAVING = 0.02
_HANDOVERS_EARLY = 1.5
_STEADY_BATCHES = 4
# How late the event loop may be. A full batch can leave that early, as it misses nobody.
_BUSY_TURN_S = 0.005
_DRAGS_ON_RATIO = 2


class _NextBatch(msgspec.Struct):
    jobs: Sequence[Job]
    batch: Batch
    sent_at: float
    take_back_at: float


class Lookahead:
    def __init__(
        self,
        scheduler: Scheduler,
        running: RunningBatches,
        retries: Retries,
        workers: WorkerPool,
        guard: Guard,
        clock: Clock,
        make_batch: Callable[[Sequence[Job]], Batch],
        on_reply: Callable[[WorkerProcess, Any, dict[str, Any]], None],
    ) -> None:
        self._by_worker: dict[WorkerProcess, _NextBatch] = {}
        self._steady_batches = 0  # in a row, that ended with more work waiting
        self._scheduler = scheduler
        self._running = running
        self._retries = retries
        self._workers = workers
        self._guard = guard
        self._clock = clock
        self._make_batch = make_batch
        self._on_reply = on_reply
        self._send_alarm = clock.alarm(self.plan, precise=workers.has_own_core)
        self._take_back_alarm = clock.alarm(self._take_back_late)

    def plan(self) -> None:
        """Sends each batch that is due, and sets the alarm for the next. Call it when more are queued."""
        self._send_alarm.clear()
        if (
            self._steady_batches < _STEADY_BATCHES
            or self._running.are_quick
            or self._retries.waiting
            or self._workers.idle_count
            or self._workers.is_awaited
            or not (self._guard.allows_sharing and self._scheduler.packer.shares_batches)
        ):
            return
        now, next_due_at = self._clock.now(), math.inf
        for worker, running in self._running.by_worker.items():
            if (due_at := self._due_at(worker, running, now)) > now:
                next_due_at = min(next_due_at, due_at)
            elif worker.can_send_next:
                self._send(worker, running, now)
            elif worker.is_copying:  # its running batch, which is large
                next_due_at = min(next_due_at, now + _BUSY_TURN_S)
        self._send_alarm.set(next_due_at)

    def go_on(self, worker: WorkerProcess, finished_at: float) -> bool:
        """A worker has ended its batch. Returns whether it is running the next."""
        following = self._by_worker.pop(worker, None)
        self._steady_batches = self._steady_batches + 1 if following or self._scheduler.queue.rows else 0
        if not following:
            return False
        if not worker.went_on:
            self._retries.put_back(following.jobs, following.sent_at)
            return False
        jobs, batch, started_at = following.jobs, following.batch, max(finished_at, following.sent_at)
        self._running.start(
            worker, Attempt(jobs), batch, self._scheduler.packer.size(jobs, batch.rows), started_at
        )
        for job in jobs:
            if job.started_at == following.sent_at:
                job.started_at = started_at
        return True

    def close(self) -> None:
        self._send_alarm.close()
        self._take_back_alarm.close()

    def _due_at(self, worker: WorkerProcess, running: RunningBatch, now: float) -> float:
        scheduler = self._scheduler
        handover_s = worker.handover_s(growth=max(1, scheduler.next_batch_rows / running.batch.rows))
        if (
            handover_s < _IDLE_SHARE_WORTH_SAVING * running.expected_s
            or not scheduler.queue.rows
            or worker in self._by_worker
            or running.attempt.search
            or now >= _drags_on_at(running)
        ):
            return math.inf
        due_at = running.started_at + running.expected_s - _HANDOVERS_EARLY * handover_s
        if scheduler.has_backlog(running.batch.model_rows):
            return max(due_at - _BUSY_TURN_S, scheduler.due_at(now, 1))
        return math.inf if scheduler.would_linger else max(due_at, scheduler.due_at(now, 1))

    def _send(self, worker: WorkerProcess, running: RunningBatch, now: float) -> None:
        jobs = self._scheduler.take_batch(max(now, running.started_at + running.expected_s))
        batch = self._make_batch(jobs)
        worker.send_next(batch.write, batch.nbytes, partial(self._on_reply, worker))
        # It may start before we hear of that, so from now on nobody is told that it wasn't computed.
        mark_started(jobs, batch.model_rows, now)
        self._by_worker[worker] = following = _NextBatch(jobs, batch, now, _drags_on_at(running))
        self._take_back_alarm.set(min(self._take_back_alarm.due_at, following.take_back_at))

    def _take_back_late(self) -> None:
        now = self._clock.now()
        for worker, following in list(self._by_worker.items()):
            if now < following.take_back_at:
                continue
            if worker.take_back_next():
                del self._by_worker[worker]
                self._retries.put_back(following.jobs, following.sent_at)
                self._workers.on_idle()
            else:  # it has just begun, or is still being copied
                following.take_back_at = now + _BUSY_TURN_S
        self._take_back_alarm.set(
            min((each.take_back_at for each in self._by_worker.values()), default=math.inf)
        )


def _drags_on_at(running: RunningBatch) -> float:
    return running.started_at + _DRAGS_ON_RATIO * running.expected_s + _BUSY_TURN_S
