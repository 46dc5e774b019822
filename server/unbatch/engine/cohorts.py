"""Runs a cohort: requests that came together and are alike, while a quick model's worker is free.

Nobody has to wait, so there is nothing to schedule, and a record of each would cost more than the model does.
They go as one job, and usually end as one. If anything else happens, or nothing happens soon, the cohort is
disbanded: each gets its own job in the running batch, just as if they had been submitted one by one.
"""

from collections.abc import Callable, Sequence
from functools import partial

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import Answer
from unbatch.checking.guard import Guard
from unbatch.core.timing import Clock
from unbatch.engine.admission import Admission
from unbatch.engine.door import Cohort, Sink
from unbatch.engine.failures.retries import Attempt, Retries
from unbatch.engine.open_requests import OpenRequests
from unbatch.engine.running import RunningBatch, RunningBatches, batch_watchers, mark_started
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.scheduling.job import Job, jobs_for
from unbatch.scheduling.scheduler import Scheduler
from unbatch.workers.messages import Failure, Ran
from unbatch.workers.pool import WorkerPool

_LONGEST_TOGETHER_S = 0.01  # the watch for hung workers must know who is waiting


class Cohorts:
    """A CohortDoor, for a model that `suits_bundles`. One cohort runs at a time."""

    def __init__(
        self,
        settings: ModelSettings,
        scheduler: Scheduler,
        admission: Admission,
        open_requests: OpenRequests,
        batches: RunningBatches,
        retries: Retries,
        workers: WorkerPool,
        guard: Guard,
        clock: Clock,
        launch: Callable[[Attempt, float], RunningBatch],
    ) -> None:
        self.running: RunningBatch | None = None
        self._default_micros = settings.timeout_micros
        self._max_rows = settings.max_rows
        self._scheduler = scheduler
        self._admission = admission
        self._open = open_requests
        self._batches = batches
        self._retries = retries
        self._workers = workers
        self._guard = guard
        self._clock = clock
        self._launch = launch
        self._alarm = clock.alarm(self.disband)

    def is_free(self) -> bool:
        return (
            self._batches.are_quick
            and self._guard.allows_sharing
            and self._workers.idle_count > 0
            and not (self.running or self._scheduler.queue.rows or self._retries.waiting)
            and not batch_watchers  # they need to know who is in each batch
        )

    def run(self, cohort: Cohort) -> bool:
        joined, now, micros = cohort.joined, self._clock.now(), self._default_micros
        if joined.timeout_micros is not None and joined.timeout_micros < micros:
            micros = joined.timeout_micros
        layout, deadline = joined.layout, min(cohort.arrivals) + micros / 1e6  # nobody's is earlier
        jobs = [Job(joined, joined.id, layout, deadline, cohort)]
        if not (
            layout.rows
            and self._admission.are_all_welcome(jobs, layout.rows, layout.nbytes, now)
            and (layout.rows <= self._max_rows or not self._guard.has_doubts)  # it can't check a bundle
            and self._scheduler.lets_through(jobs[0], len(cohort.arrivals), now, self._workers.idle_count)
        ):
            return False
        self.running = self._launch(Attempt(jobs), now)
        self._alarm.set(min(deadline, now + _LONGEST_TOGETHER_S))
        return True

    def on_reply(self, running: RunningBatch, reply: Ran | Failure, tensors: Answer) -> Cohort | None:
        """The cohort that this reply answers whole, if any. After any other reply, its own is disbanded."""
        if running is not self.running:
            return None
        guard = self._guard
        if (
            isinstance(reply, Failure)
            or reply.rows_left
            or not guard.allows_sharing
            or (guard.has_doubts and guard.doubts(running.batch, tensors | reply.outputs))
        ):
            self.disband()
            return None
        return self._end(running)

    def disband(self) -> None:
        if running := self.running:
            self._end(running).disband(partial(self._adopt, running))

    def close(self) -> None:
        self.disband()
        self._alarm.close()

    def _end(self, running: RunningBatch) -> Cohort:
        self.running = None
        self._alarm.clear()
        cohort: Cohort = running.attempt.jobs[0].sink
        return cohort

    def _adopt(self, running: RunningBatch, requests: Sequence[Request], sink: Sink) -> None:
        batch = running.batch
        running.attempt.jobs = jobs = jobs_for(requests, sink, self._default_micros)
        running.batch = Batch(batch.signature, requests, (), batch.model_rows)
        mark_started(jobs, batch.model_rows, running.started_at)
        self._open.add(jobs)
