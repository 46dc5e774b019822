"""Runs a failed batch again in parts, so that only the guilty requests fail.

A model that mixes rows can fail at one batch size and give wrong answers at another. So the outputs
of parts that held several requests are kept back until some request has failed alone, which explains
the first failure. If none does, those requests run once more, each by itself.

The latest failure is searched first. In a flood of bad requests, a good one then waits only for the
batch that it was in. Every few turns go to the earliest failure instead, so that none waits for ever.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from unbatch.checking.guard import Guard
from unbatch.core.timing import Clock
from unbatch.engine.bad_rows import RowSearch, naming_row
from unbatch.engine.blame import error_for
from unbatch.engine.failures.culprits import Culprits
from unbatch.engine.open_requests import OpenRequests
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.bundles import in_batches
from unbatch.scheduling.job import Job
from unbatch.scheduling.scheduler import Scheduler
from unbatch.workers.messages import Failure

_TURNS_PER_EARLIEST = 4


class Search(msgspec.Struct):
    """The search for what made one batch fail."""

    jobs: Sequence[Job]
    parts_left: int = 1
    is_explained: bool = False
    kept_back: list[tuple[Sequence[Job], Callable[[], None]]] = []  # each with the call that delivers it


class Attempt(msgspec.Struct):
    """Jobs that are to run as one batch."""

    jobs: Sequence[Job]
    search: Search | RowSearch | None = None


class Retries:
    def __init__(
        self,
        signature: Signature,
        settings: ModelSettings,
        scheduler: Scheduler,
        open_requests: OpenRequests,
        culprits: Culprits,
        guard: Guard,
        clock: Clock,
    ) -> None:
        self.waiting: deque[Attempt] = deque()
        self._turns_taken = 0
        self._signature = signature
        self._settings = settings
        self._scheduler = scheduler
        self._open = open_requests
        self._culprits = culprits
        self._guard = guard
        self._clock = clock

    def take(self, now: float, idle_workers: int) -> Attempt | None:
        """The next retry that anyone is still waiting for, unless it is the queue's turn."""
        taken, waiting = None, self.waiting
        while waiting and not taken:
            at = 0 if (self._turns_taken + 1) % _TURNS_PER_EARLIEST else -1
            attempt = waiting[at]
            attempt.jobs = [job for job in attempt.jobs if job.id in self._open.jobs]
            if not attempt.jobs:
                del waiting[at]
                self._end_part(attempt.search)
            elif self._scheduler.take_retry_turn(attempt.jobs, now, idle_workers):
                del waiting[at]
                taken = attempt
                self._turns_taken += 1
            else:
                return None
        if not waiting:
            self._scheduler.on_no_retries()
        return taken

    def on_success(self, attempt: Attempt, deliver: Callable[[], None]) -> None:
        """Calls `deliver` once the outputs can be trusted, which is at once unless this was a retry."""
        search, first = attempt.search, attempt.jobs[0]
        if first.crashes or first.is_suspect:
            self._culprits.on_success(first)
        if not search:
            deliver()
        elif isinstance(search, RowSearch):
            self._go_on(search, None)
        else:
            if len(attempt.jobs) > 1:
                search.kept_back.append((attempt.jobs, deliver))
            else:
                deliver()
            self._end_part(search)

    def on_failure(
        self, attempt: Attempt, failure: Failure, duration_s: float, now: float, *, is_bundle: bool
    ) -> None:
        jobs, search = attempt.jobs, attempt.search
        if isinstance(search, RowSearch):
            self._go_on(search, failure)
            return
        if failure.rows:
            self._on_bad_rows(jobs, search, failure)
            return
        if is_bundle and not failure.lost_worker:  # its batches go by themselves, and the guilty one fails
            max_rows = self._settings.max_rows
            self._run_next(jobs, -(-max_rows // 2) if failure.lacked_memory else max_rows)
            return
        parts = self._parts_to_retry(jobs, failure) if self._settings.isolate_failures else []
        is_convicted = failure.lost_worker and self._culprits.on_lost_worker(
            jobs, failure, may_convict=len(jobs) == 1 and len(parts) <= 1, now=now
        )
        if is_convicted or not parts:
            parts = []
            self._fail(attempt, failure, is_convicted, duration_s)
        if not search and len(jobs) > 1 and not (failure.lost_worker or failure.lacked_memory):
            search = Search(jobs)
        if search:
            search.parts_left += len(parts)
            search.is_explained |= failure.lacked_memory or (len(jobs) == 1 and not parts)
        self.waiting.extendleft(Attempt(part, search) for part in reversed(parts))
        self._end_part(search)

    def put_back(self, jobs: Sequence[Job], sent_at: float) -> None:
        """For jobs that were sent to a worker, but didn't run."""
        jobs = [job for job in jobs if job.id in self._open.jobs]
        # The queue has one place for each request, which the rest of a split one may hold.
        self._run_next([job for job in jobs if job.whole], self._settings.max_rows)
        for job in reversed(jobs):
            if not job.whole:
                if job.started_at == sent_at:
                    job.started_at, job.batch_size = 0.0, 0
                self._scheduler.queue.put_back(job)

    def run_whole(self, attempt: Attempt) -> None:
        """Starts these requests afresh, each whole and alone, as the model turns out to mix rows."""
        for job in attempt.jobs:
            whole = job.whole or job
            if job.id in self._open.jobs and not whole.runs_whole:
                whole.runs_whole = True  # its other pieces may come here too
                self._open.forget_progress(whole)
                self.waiting.append(Attempt([whole]))
        self._end_part(attempt.search)

    def _run_next(self, jobs: Sequence[Job], batch_rows: int) -> None:
        self.waiting.extendleft(map(Attempt, reversed(in_batches(self._signature, jobs, batch_rows))))

    def _on_bad_rows(self, jobs: Sequence[Job], search: Search | None, failure: Failure) -> None:
        """Fails the requests whose rows the worker blames. It ran none of the others, so they go again."""
        self._open.fail_rows(jobs, failure.rows)
        self.waiting.appendleft(Attempt(jobs, search))  # `take` leaves out those that have ended

    def _go_on(self, search: RowSearch, failure: Failure | None) -> None:
        if search.goes_on_after(failure):
            self.waiting.appendleft(Attempt([search.next_piece(self._signature)], search))

    def _fail(self, attempt: Attempt, failure: Failure, is_convicted: bool, duration_s: float) -> None:
        first, *others = attempt.jobs
        end = partial(self._tell, attempt, is_convicted, duration_s)
        if others or failure.lost_worker or failure.lacked_memory or not self._guard.allows_sharing:
            end(failure)
        elif first.layout.rows == 1:
            end(naming_row(failure, first, 0))
        else:
            search = RowSearch(first, failure, end, self._clock.now)
            if self._settings.isolate_failures and search.has_time_for(duration_s):
                self._open.forget_progress(first.whole or first)
                self.waiting.appendleft(Attempt([search.next_piece(self._signature)], search))
            else:
                end(failure)

    def _tell(self, attempt: Attempt, is_convicted: bool, duration_s: float, failure: Failure) -> None:
        now = self._clock.now()
        for job in attempt.jobs:
            if job.id not in self._open.jobs:
                continue
            error = error_for(job.request, failure, self._signature.address, ran_alone=len(attempt.jobs) == 1)
            if is_convicted:
                self._culprits.fail_for_a_crash(job, error, now)
            elif attempt.search:
                self._culprits.fail_for_spoiling_a_batch(job, error, duration_s / self._settings.workers, now)
            else:
                self._open.fail(job.id, error)

    def _parts_to_retry(self, jobs: Sequence[Job], failure: Failure) -> list[Sequence[Job]]:
        """The batches to run instead of one that failed. None means that its only request is to blame."""
        if len(jobs) > 1:
            if failure.lost_worker:  # halving would cost a restart at every level
                return [[job] for job in jobs]
            # A power of two at most half the batch: nobody is computed more than log2(size) + 1 times.
            size = 1 << (len(jobs).bit_length() - 2)
            return [jobs[start : start + size] for start in range(0, len(jobs), size)]
        (job,) = jobs
        if failure.lacked_memory and (rows := job.layout.rows) > 1 and self._guard.allows_sharing:
            size = -(-min(rows, self._settings.max_rows) // 2)  # half of a batch, even if this is a bundle
            return in_batches(self._signature, jobs, size)
        return [jobs] if failure.lost_worker else []

    def _end_part(self, search: Search | RowSearch | None) -> None:
        if not isinstance(search, Search):
            return
        search.parts_left -= 1
        if search.parts_left and not search.is_explained:
            return
        kept_back, search.kept_back = search.kept_back, []
        for jobs, deliver in kept_back:
            if search.is_explained and self._guard.allows_sharing:
                deliver()
            else:
                self.waiting.extend(Attempt([job]) for job in jobs)
        if not search.is_explained and self._settings.isolate_failures:
            self._guard.on_unexplained_failure([job.request for job in search.jobs])
