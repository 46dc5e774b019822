"""The requests that have been accepted and have not ended. Every ending is counted here, once."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from unbatch.batching.assembly import Assembly
from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import Answer, RawOutputs, select, unbatch
from unbatch.core.futures import DEADLINE_PASSED
from unbatch.core.rendezvous import Rendezvous
from unbatch.core.rows import BatchIndex
from unbatch.core.timing import Clock
from unbatch.engine.bad_rows import blamed_jobs
from unbatch.engine.blame import error_for
from unbatch.engine.door import Sink, Timing
from unbatch.engine.joining import join_answer
from unbatch.engine.stats import Stats
from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job
from unbatch.workers.messages import FAILED_ROWS, Failure
from unbatch_client.errors import DeadlineExceeded, ModelError, Unavailable, UnbatchError

_when_started = attrgetter("started_at")


class OpenRequests:
    def __init__(
        self, signature: Signature, call_off: Callable[[Any], object], stats: Stats, clock: Clock
    ) -> None:
        """`call_off` is given a job that has ended early, and drops the work that remains of it."""
        self._signature = signature
        self._call_off = call_off
        self._stats = stats
        self._clock = clock
        self._rendezvous: Rendezvous[Job] = Rendezvous(clock, self._on_expired)
        self._assemblies: dict[int, Assembly] = {}
        self.jobs = self._rendezvous.waiters  # whole requests, by id
        self.expire_if_due = self._rendezvous.expire_if_due

    def add(self, jobs: Sequence[Job]) -> None:
        self._rendezvous.add({job.id: job for job in jobs})

    def admit(self, job: Job, refusal: UnbatchError | None) -> bool:
        """Returns whether a new request is to be queued. One that is refused or has no rows ends at once."""
        if refusal:
            self.refuse(job, refusal)
            return False
        self.add([job])
        if not job.layout.rows:
            self._answer_whole(job, self._clock.now(), Assembly(self._signature, job.layout).answer())
        return job.layout.rows > 0

    def answer(self, jobs: Sequence[Job], batch: Batch, outputs: RawOutputs, finished_at: float) -> None:
        """Hands out a batch's outputs. Those who have left meanwhile are skipped."""
        if FAILED_ROWS in outputs:
            outputs = dict(outputs)
            self.fail_rows(jobs, outputs.pop(FAILED_ROWS))
        open_jobs, is_uniform = self.jobs, self._signature.has_uniform_outputs
        whole_by_sink: defaultdict[Sink, list[Job]] = defaultdict(list)
        to_assemble = []
        for job in jobs:
            if is_uniform and open_jobs.get(job.id) is job:
                whole_by_sink[job.sink].append(open_jobs.pop(job.id))
            else:
                to_assemble.append(job)

        for own_jobs in whole_by_sink.values():
            own_outputs, index = dict(outputs), batch.index
            if len(own_jobs) < len(jobs) or batch.filler_rows:
                ids = {job.id for job in own_jobs}
                own_outputs, index = select(
                    self._signature, own_outputs, [at for at in index if at[0] in ids]
                )
            self._tell_outputs(own_jobs, own_outputs, index, finished_at)
        if to_assemble:
            pieces = unbatch(batch, outputs)
            for job in to_assemble:
                if job.id in open_jobs:
                    self._assemble(job, pieces[job.id], finished_at)

    def count_answered(self, arrivals: Sequence[float], job: Job, finished_at: float) -> list[Timing]:
        """For requests that arrived at these times, and ran as `job` did. Returns the timing of each."""
        now, started_at = self._clock.now(), job.started_at or finished_at
        timings: list[Timing] = []
        # Those that were read in one turn of the loop share their times, and are counted together.
        for arrived_at, group in groupby(arrivals):
            count = len(list(group))
            timing = Timing(started_at - arrived_at, finished_at - started_at, job.batch_size)
            self._stats.count_successes(count, now - arrived_at, timing)
            timings += [timing] * count
        return timings

    def fail(self, id: int, error: UnbatchError) -> None:
        if job := self.jobs.pop(id, None):
            self._tell_error(job, error)

    def fail_rows(self, jobs: Sequence[Job], failures: Mapping[int, Failure]) -> None:
        """Ends each request that has one of these rows of the jobs' batch."""
        for job, failure in blamed_jobs(jobs, failures):
            if job.id in self.jobs:
                self.fail(job.id, error_for(job.request, failure, self._signature.address, ran_alone=True))

    def refuse(self, job: Job, error: UnbatchError) -> None:
        """Ends a request that was never accepted."""
        self._tell_error(job, error)

    def withdraw(self, id: int) -> Job | None:
        if job := self.jobs.pop(id, None):
            self.forget_progress(job)
            self._stats.hang_ups += 1
        return job

    def forget_progress(self, job: Job) -> None:
        """Drops whatever is queued of a request, and whatever has come of its answer."""
        self._assemblies.pop(job.id, None)
        self._call_off(job)

    def close(self) -> None:
        for job in list(self.jobs.values()):
            if job.started_at:
                self.fail(job.id, ModelError("The server stopped while this request was running."))
            else:
                self.fail(job.id, Unavailable("The server stopped before this request could run."))
        self._rendezvous.close()

    def _assemble(self, job: Job, piece: RawOutputs, finished_at: float) -> None:
        whole = job.whole or job
        assembly = self._assemblies.get(job.id) or Assembly(self._signature, whole.layout)
        self._assemblies[job.id] = assembly
        assembly.add(job.first_row, job.layout.rows, piece)
        if not assembly.is_complete:
            return
        del self._assemblies[job.id]
        on_answer = partial(self._answer_whole, whole, finished_at)
        join_answer(assembly.answer, assembly.nbytes, on_answer, partial(self.fail, job.id))

    def _answer_whole(self, job: Job, finished_at: float, outputs: Answer) -> None:
        if self.jobs.pop(job.id, None):
            self._tell_outputs([job], outputs, [(job.id, 0, job.layout.rows)], finished_at)

    def _tell_outputs(self, jobs: list[Job], outputs: Answer, index: BatchIndex, finished_at: float) -> None:
        timings: list[Timing] = []
        for _, group in groupby(jobs, _when_started):
            alike = list(group)
            timings += self.count_answered([job.request.arrived_at for job in alike], alike[0], finished_at)
        jobs[0].sink.on_outputs(outputs, index, timings)

    def _tell_error(self, job: Job, error: UnbatchError) -> None:
        self.forget_progress(job)
        if job.started_at and isinstance(error, Unavailable):
            # Clients and proxies take a 503 for a promise that nothing was computed.
            error = DeadlineExceeded(f"{error} Part of it was computed.")
        self._stats.count_error(error, job.request.header_id)
        job.sink.on_error(job.id, error, _timing(job, self._clock.now()))

    def _on_expired(self, job: Job) -> None:
        self._tell_error(job, DeadlineExceeded(DEADLINE_PASSED))


def _timing(job: Job, ended_at: float) -> Timing:
    started_at = job.started_at or ended_at
    return Timing(started_at - job.request.arrived_at, ended_at - started_at, job.batch_size)
