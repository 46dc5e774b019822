"""What happens to a request that is to blame for a failure, and to others just like it."""

import math
from collections.abc import Sequence

from unbatch.core.timing import Clock
from unbatch.engine.failures.held_errors import HeldErrors
from unbatch.engine.failures.suspects import Suspects
from unbatch.engine.open_requests import OpenRequests
from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job
from unbatch.scheduling.scheduler import Scheduler
from unbatch.workers.messages import Failure
from unbatch.workers.pool import WorkerPool
from unbatch_client.errors import ModelError, UnbatchError

_RAISE_GRACE_S = 1.0
_MAX_RAISE_HOLD_S = 10.0
_RESTARTS_TO_CONVICT = 2


class Culprits:
    def __init__(
        self,
        signature: Signature,
        scheduler: Scheduler,
        workers: WorkerPool,
        open_requests: OpenRequests,
        clock: Clock,
    ) -> None:
        self.suspects = Suspects(signature)
        self._scheduler = scheduler
        self._workers = workers
        self._open = open_requests
        self._raise_errors = HeldErrors(
            open_requests, clock, grace_s=_RAISE_GRACE_S, max_hold_s=_MAX_RAISE_HOLD_S
        )
        self._crash_errors = HeldErrors(open_requests, clock, grace_s=0, max_hold_s=math.inf)
        self._worker_lost_at = math.inf
        self._outage_s = 0.0  # how long requests kept coming to a model with no worker, after the latest loss

    def screen(self, job: Job, now: float) -> ModelError | None:
        """The refusal of a new request, if it is convicted."""
        if not self._workers.ready_count:
            self._outage_s = max(0.0, now - self._worker_lost_at)
        return self.suspects.screen(job, now)

    def on_success(self, job: Job) -> None:
        """A request that was under suspicion has run well. One piece says nothing of the others."""
        if job.crashes or not job.whole:
            self.suspects.clear(job)

    def on_lost_worker(self, jobs: Sequence[Job], failure: Failure, *, may_convict: bool, now: float) -> bool:
        """Returns whether the batch's only request is now convicted.

        A worker can die of something else, so it takes a second death to convict a request.
        """
        for job in jobs:
            job.crashes += 1
        is_convicted = may_convict and (
            jobs[0].crashes >= _RESTARTS_TO_CONVICT or self.suspects.has_lost_a_worker(jobs[0])
        )
        if is_convicted:
            self.suspects.convict(jobs[0], failure.message, now)
        else:
            self.suspects.suspect(jobs, now, lost_a_worker=True)
        self._worker_lost_at = now
        self._screen_the_queue(now)
        return is_convicted

    def fail_for_a_crash(self, job: Job, error: UnbatchError, now: float) -> None:
        self._crash_errors.fail(job, error, _RESTARTS_TO_CONVICT * self._outage_s, now)
        self._outage_s = 0.0

    def fail_for_spoiling_a_batch(self, job: Job, error: UnbatchError, lost_s: float, now: float) -> None:
        if self._raise_errors.fail(job, error, lost_s, now):
            self.suspects.suspect([job], now, lost_a_worker=False)

    def stop_holding_errors(self) -> None:
        self._raise_errors.stop_holding()
        self._crash_errors.stop_holding()

    def _screen_the_queue(self, now: float) -> None:
        """A caller may have sent the request again while it was still running."""
        waiting = [job for job in self._open.jobs.values() if not job.started_at]
        for job in filter(self.suspects.is_remembered, waiting):
            self._scheduler.queue.remove(job)
            if error := self.suspects.screen(job, now):
                self._open.fail(job.id, error)
            else:
                self._scheduler.add_one(job)
