"""Runs a failed batch again in parts, so that only the guilty requests fail.

A model that mixes rows can fail at one batch size and give wrong answers at another. So the outputs
of parts that held several requests are kept back until some request has failed alone, which explains
the first failure. If none does, those requests run once more, each by itself.
"""

from collections import deque
from collections.abc import Callable, Sequence

import msgspec

from unbatch.checking.guard import Guard
from unbatch.engine.blame import error_for
from unbatch.engine.open_requests import OpenRequests
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job
from unbatch.workers.messages import Failure


class Search(msgspec.Struct):
    """The search for what made one batch fail."""

    jobs: Sequence[Job]
    parts_left: int = 1
    is_explained: bool = False
    kept_back: list[tuple[Sequence[Job], Callable[[], None]]] = []  # each with the call that delivers it


class Attempt(msgspec.Struct):
    """Jobs that are to run as one batch."""

    jobs: Sequence[Job]
    search: Search | None = None


class Retries:
    def __init__(
        self, signature: Signature, settings: ModelSettings, open_requests: OpenRequests, guard: Guard
    ) -> None:
        self.waiting: deque[Attempt] = deque()
        self._signature = signature
        self._isolates_failures = settings.isolate_failures
        self._open = open_requests
        self._guard = guard

    def take(self) -> Attempt | None:
        """The next retry that anyone is still waiting for."""
        while self.waiting:
            attempt = self.waiting.popleft()
            attempt.jobs = [job for job in attempt.jobs if job.id in self._open.jobs]
            if attempt.jobs:
                return attempt
            self._end_part(attempt.search)
        return None

    def on_success(self, attempt: Attempt, deliver: Callable[[], None]) -> None:
        """Calls `deliver` once the outputs can be trusted, which is at once unless this was a retry."""
        search = attempt.search
        if search and len(attempt.jobs) > 1:
            search.kept_back.append((attempt.jobs, deliver))
        else:
            deliver()
        self._end_part(search)

    def on_failure(self, attempt: Attempt, failure: Failure) -> None:
        jobs, search = attempt.jobs, attempt.search
        parts = self._parts_to_retry(jobs, failure) if self._isolates_failures else []
        if not parts:
            for job in jobs:
                if job.id in self._open.jobs:
                    error = error_for(job.request, failure, self._signature.name, ran_alone=len(jobs) == 1)
                    self._open.fail(job.id, error)
        if not search and len(jobs) > 1 and not (failure.lost_worker or failure.lacked_memory):
            search = Search(jobs)
        if search:
            search.parts_left += len(parts)
            search.is_explained |= failure.lacked_memory or (len(jobs) == 1 and not parts)
        self.waiting.extendleft(Attempt(part, search) for part in reversed(parts))
        self._end_part(search)

    def run_whole(self, attempt: Attempt) -> None:
        """Starts these requests afresh, each whole and alone, as the model turns out to mix rows."""
        for job in attempt.jobs:
            whole = job.whole or job
            if job.id in self._open.jobs and not whole.runs_whole:
                whole.runs_whole = True  # its other pieces may come here too
                self._open.forget_progress(whole)
                self.waiting.append(Attempt([whole]))
        self._end_part(attempt.search)

    def _parts_to_retry(self, jobs: Sequence[Job], failure: Failure) -> list[Sequence[Job]]:
        """The batches to run instead of one that failed. None means that its only request is to blame."""
        if failure.lost_worker:
            # Halving would cost a restart at every level. And a worker can die of something else, so
            # it takes a second death to convict a request.
            for job in jobs:
                job.crashes += 1
            if len(jobs) > 1:
                return [[job] for job in jobs]
            if jobs[0].crashes > 1:
                return []
        elif len(jobs) > 1:
            # A power of two at most half the batch: nobody is computed more than log2(size) + 1 times.
            size = 1 << (len(jobs).bit_length() - 2)
            return [jobs[start : start + size] for start in range(0, len(jobs), size)]
        (job,) = jobs
        if failure.lacked_memory and (rows := job.layout.rows) > 1 and self._guard.allows_sharing:
            return [[job.piece(self._signature, 0, rows // 2)], [job.piece(self._signature, rows // 2, rows)]]
        return [jobs] if failure.lost_worker else []

    def _end_part(self, search: Search | None) -> None:
        if not search:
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
        if not search.is_explained and self._isolates_failures:
            self._guard.on_unexplained_failure([job.request for job in search.jobs])
