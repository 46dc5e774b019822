"""One model's loop: queue requests, give each free worker a batch, and hand out what comes back.

While a request is open, its rows are queued, running, sent ahead to a worker, or waiting for a retry.
Batches are formed only when a worker is free or about to be, so that they hold the latest arrivals
and nobody who has left.
"""

from collections.abc import Callable, Sequence
from functools import partial

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import Answer
from unbatch.checking.guard import Guard
from unbatch.core.timing import Clock
from unbatch.engine.admission import Admission, hopeless_error, needs_reshaping, refusal_to_run_whole
from unbatch.engine.cohorts import Cohorts
from unbatch.engine.door import Cohort, Sink
from unbatch.engine.failures.culprits import Culprits
from unbatch.engine.failures.retries import Attempt, Retries
from unbatch.engine.lookahead import Lookahead
from unbatch.engine.open_requests import OpenRequests
from unbatch.engine.running import RunningBatch, RunningBatches, mark_started
from unbatch.engine.stats import Stats
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.bundles import split_at, suits_bundles
from unbatch.scheduling.cost import QUICK_BATCH_S
from unbatch.scheduling.job import Job, jobs_for
from unbatch.scheduling.scheduler import Scheduler
from unbatch.workers.messages import Failure, Ran
from unbatch.workers.pool import WorkerPool
from unbatch.workers.process import WorkerProcess

_TURNS_TO_JOIN = 3  # of the event loop, from a request's arrival to its being submitted


class Dispatcher:
    def __init__(
        self,
        signature: Signature,
        settings: ModelSettings,
        stats: Stats,
        clock: Clock,
        workers: WorkerPool,
        guard: Guard,
    ) -> None:
        self.scheduler = scheduler = Scheduler(signature, settings)
        self.open = OpenRequests(signature, scheduler.queue.remove, stats, clock)
        self.running = RunningBatches(
            settings.max_compute_micros, scheduler.costs, self.open.jobs, clock, workers.has_own_core
        )
        self._culprits = Culprits(signature, scheduler, workers, self.open, clock)
        self.admission = Admission(settings, scheduler, self.running, workers, self.open, self._culprits)
        self._retries = Retries(signature, settings, scheduler, self.open, self._culprits, guard, clock)
        self._lookahead = Lookahead(
            scheduler,
            self.running,
            self._retries,
            workers,
            guard,
            clock,
            self._make_batch,
            self._on_reply,
        )
        self.cohorts = Cohorts(
            settings,
            scheduler,
            self.admission,
            self.open,
            self.running,
            self._retries,
            workers,
            guard,
            clock,
            self._launch,
        )
        self._signature = signature
        self._settings = settings
        self._max_rows = settings.max_rows
        self._stats = stats
        self._clock = clock
        self._workers = workers
        self._guard = guard
        self._expected_rows = 0  # those that were here when the last batch ended, as their callers may loop
        self._batch_alarm = clock.alarm(self._dispatch, precise=True)
        self._will_dispatch = False
        self.suits_bundles = suits_bundles(signature, settings)
        workers.on_idle = self._dispatch

    @property
    def is_ready(self) -> bool:
        """Whether it takes requests, and has a worker that isn't stuck."""
        stuck_count = self.running.stuck_count(self._clock.now())
        return self.admission.is_open and self._workers.ready_count > stuck_count

    def submit_many(self, requests: Sequence[Request], sink: Sink) -> None:
        if jobs := jobs_for(requests, sink, self._settings.timeout_micros):
            self.admission.admit(jobs, self._clock.now())
        self._dispatch_soon()

    def withdraw(self, id: int) -> None:
        if job := self.open.withdraw(id):
            self.scheduler.on_hang_up(job, self._clock.now())

    def stop_admitting(self) -> None:
        self.admission.is_open = False
        self.cohorts.close()
        self._culprits.stop_holding_errors()

    def close(self) -> None:
        """Fails whatever is still open."""
        self.stop_admitting()
        self.open.close()
        self._batch_alarm.close()
        self._lookahead.close()
        self.running.close()

    def _dispatch_soon(self) -> None:
        """Dispatches after this turn of the loop, which may bring more requests."""
        if self._will_dispatch or not self.scheduler.queue.rows:
            return
        if self._workers.idle_count:
            self._will_dispatch = True
            self._clock.call_soon(self._dispatch_gathered, 0, 0, self._clock.now() + QUICK_BATCH_S)
        else:
            self._lookahead.plan()

    def _dispatch_gathered(self, earlier_rows: int, quiet_turns: int, until: float) -> None:
        """A quick batch costs us more than it costs the worker, so it waits a little for stragglers.

        It spends about one idle turn of the loop for each row, which is a tenth of what a request costs,
        and never longer than such a batch may take.
        """
        rows = self.scheduler.queue.rows
        quiet_turns += rows == earlier_rows
        are_missing = self.running.are_quick and rows < self._expected_rows
        if are_missing and quiet_turns < _TURNS_TO_JOIN + rows and self._clock.now() < until:
            self._clock.call_soon(self._dispatch_gathered, rows, quiet_turns, until)
            return
        self._dispatch()
        if self.scheduler.queue.rows:
            self._lookahead.plan()

    def _dispatch(self) -> None:
        """Gives each idle worker a batch, if one is due."""
        self._will_dispatch = False
        self._batch_alarm.clear()
        workers, scheduler, now = self._workers, self.scheduler, self._clock.now()
        scheduler.packer.shares_batches = self._guard.allows_sharing
        scheduler.may_bundle = (
            self.suits_bundles and self._guard.allows_sharing and not self._guard.has_doubts
        )
        self.open.expire_if_due(now)
        while idle_count := workers.idle_count:
            if self._retries.waiting and (retry := self._retries.take(now, idle_count)):
                self._launch_if_fit(retry, now)
            elif not scheduler.queue.rows:
                return
            elif (due_at := scheduler.due_at(now, idle_count)) > now:
                self._batch_alarm.set(due_at)
                return
            else:
                self._launch_if_fit(Attempt(scheduler.take_batch(now, idle_count)), now)
        if scheduler.queue.rows:
            for job in scheduler.take_hopeless(self.running.earliest_end(now)):
                self.open.fail(job.id, hopeless_error(job))

    def _launch_if_fit(self, attempt: Attempt, now: float) -> None:
        if self._guard.allows_sharing or self._can_run_whole(attempt, now):
            self._launch(attempt, now)

    def _launch(self, attempt: Attempt, now: float) -> RunningBatch:
        jobs, worker = attempt.jobs, self._workers.take()
        batch = self._make_batch(jobs)
        worker.send(batch.write, batch.nbytes, partial(self._on_reply, worker))
        mark_started(jobs, batch.model_rows, now)
        return self.running.start(worker, attempt, batch, self.scheduler.packer.size(jobs, batch.rows), now)

    def _make_batch(self, jobs: Sequence[Job]) -> Batch:
        requests = [job.request for job in jobs]
        if not self._guard.allows_sharing:
            return Batch(self._signature, requests, ())
        max_rows = self._max_rows if self.suits_bundles else 0
        return Batch(self._signature, requests, self._settings.allowed_batch_sizes, max_rows)

    def _can_run_whole(self, attempt: Attempt, now: float) -> bool:
        """For a model that may mix rows. If the answer is no, the attempt has been dealt with."""
        job, *others = attempt.jobs
        if others or job.whole:
            self._retries.run_whole(attempt)
            return False
        if not needs_reshaping(job.layout, self._settings):
            return True
        if not job.started_at and self._guard.examine(job.request, then=partial(self._queue_again, job)):
            job.started_at = now
            return False
        error = refusal_to_run_whole(job.layout, self._settings, is_dependent=self._guard.is_dependent)
        if error:
            self.open.fail(job.id, error)
        return not error

    def _queue_again(self, job: Job) -> None:
        if job.id in self.open.jobs:
            self.scheduler.add_one(job)
            self._dispatch()

    def _on_reply(self, worker: WorkerProcess, reply: Ran | Failure, tensors: Answer) -> None:
        now = self._clock.now()
        cohort = self.cohorts.on_reply(self.running.by_worker[worker], reply, tensors)
        if type(reply) is Ran and reply.rows_left and self._guard.allows_sharing:
            self._put_back_the_rest(self.running.by_worker[worker], reply.rows_left)
        running = self.running.finish(worker, now)
        finished_at = now if isinstance(reply, Failure) else reply.finished_at
        self._stats.busy_s += finished_at - running.started_at
        if not self._lookahead.go_on(worker, finished_at):
            self._workers.give_back(worker)
        try:
            if not self._guard.allows_sharing and not _ran_whole(running):  # that was found out while it ran
                self._retries.run_whole(running.attempt)
            elif isinstance(reply, Failure):
                self._on_failure(running, reply, now)
            elif cohort:
                self._on_cohort_success(running, cohort, tensors | reply.outputs, finished_at)
            else:
                self._on_success(running, tensors | reply.outputs, finished_at)
        finally:  # a fault of our own may cost these requests, but must not stop the others
            if self._retries.waiting or isinstance(reply, Failure):
                self._dispatch()
            else:
                self._dispatch_soon()

    def _on_failure(self, running: RunningBatch, failure: Failure, now: float) -> None:
        batch, elapsed_s = running.batch, now - running.started_at
        if failure.lacked_memory:
            size = running.size * batch.model_rows // batch.rows
            self.scheduler.memory.on_out_of_memory(batch.requests[0], batch.model_rows, size, now)
        self.scheduler.charge(running.attempt.jobs, elapsed_s)
        self._retries.on_failure(running.attempt, failure, elapsed_s, now, is_bundle=batch.is_bundle)

    def _put_back_the_rest(self, running: RunningBatch, rows_left: int) -> None:
        """The worker cut a bundle short, so `running` becomes only what it ran."""
        rows = running.batch.rows - rows_left
        jobs, rest = split_at(self._signature, running.attempt.jobs, rows)
        running.attempt.jobs, running.batch = jobs, self._make_batch(jobs)
        running.size = self.scheduler.packer.size(jobs, rows)
        self._retries.put_back(rest, running.started_at)

    def _on_success(self, running: RunningBatch, outputs: Answer, finished_at: float) -> None:
        attempt, batch, guard = running.attempt, running.batch, self._guard
        self._learn_from(running, len(attempt.jobs), finished_at)
        if (
            self.scheduler.queue.rows >= (self._max_rows if self.running.are_quick else 1)
            and not attempt.search
        ):
            self._dispatch()  # first, so that the worker computes while the replies go out
        deliver = partial(self.open.answer, attempt.jobs, batch, outputs, finished_at)
        if guard.has_doubts and guard.doubts(batch, outputs):
            guard.hold_back(batch, outputs, partial(self._release, attempt, deliver))
        else:
            self._retries.on_success(attempt, deliver)
        self._report(running, outputs, finished_at)

    def _on_cohort_success(
        self, running: RunningBatch, cohort: Cohort, outputs: Answer, finished_at: float
    ) -> None:
        (job,) = running.attempt.jobs
        cohort.on_outputs(outputs, self.open.count_answered(cohort.arrivals, job, finished_at))
        self._learn_from(running, len(cohort.arrivals), finished_at)
        self._report(running, outputs, finished_at)

    def _learn_from(self, running: RunningBatch, callers: int, finished_at: float) -> None:
        batch, duration_s = running.batch, finished_at - running.started_at
        self._expected_rows = min(batch.rows + self.scheduler.queue.rows, self._max_rows)
        size, now = running.size / batch.model_calls, self._clock.now()
        self.scheduler.on_batch_done(
            running.attempt.jobs, callers, batch.model_rows, size, duration_s, now, batch.model_calls
        )

    def _report(self, running: RunningBatch, outputs: Answer, finished_at: float) -> None:
        """Tells the guard and the metrics of a batch that succeeded."""
        batch, duration_s = running.batch, finished_at - running.started_at
        self._guard.on_batch_done(batch, outputs, duration_s)
        padding = running.size - self.scheduler.packer.real_elements(running.attempt.jobs, batch.rows)
        full_batches, last_rows = divmod(batch.rows, batch.model_rows)
        self._stats.count_batches(batch.model_rows, duration_s / batch.model_calls, full_batches)
        if last_rows:
            self._stats.count_batches(last_rows, duration_s * last_rows / batch.rows)
        self._stats.count_elements(running.size, padding)

    def _release(self, attempt: Attempt, deliver: Callable[[], None]) -> None:
        """The guard has looked into a batch whose outputs it held back."""
        if self._guard.allows_sharing:
            self._retries.on_success(attempt, deliver)
        else:
            self._retries.run_whole(attempt)
        self._dispatch()


def _ran_whole(running: RunningBatch) -> bool:
    """Whether the batch was one whole request, and nothing else."""
    first, *others = running.attempt.jobs
    return not (others or first.whole or running.batch.filler_rows or running.batch.is_bundle)
