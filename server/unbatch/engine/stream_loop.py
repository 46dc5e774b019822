"""A streaming model's loop, in place of the dispatcher: seat the streams, step, hand out the chunks.

Each row of a request is one stream. It stays with the worker that started it, which holds its state.
Streams join and leave between steps.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from unbatch.batching.batch import Batch
from unbatch.checking.guard import Guard
from unbatch.core.timing import Clock
from unbatch.engine.admission import hopeless_error, refusal_to_queue
from unbatch.engine.door import ChunkSink, Sink
from unbatch.engine.open_streams import OpenStreams
from unbatch.engine.running_steps import RunningSteps
from unbatch.engine.stats import Stats
from unbatch.engine.stream_failures import StreamFailures
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job
from unbatch.scheduling.seats import Seats, Stream, StreamJob
from unbatch.scheduling.stream_queue import StreamQueue
from unbatch.workers.messages import Cause, Failure, Newcomer, Step, Stepped
from unbatch.workers.pool import WorkerPool
from unbatch.workers.process import WorkerProcess
from unbatch_client.errors import DeadlineExceeded, InvalidArgument, Unavailable, UnbatchError

_WORKER_LOST = Failure(Cause.CRASHED, "The worker that held the stream ended.")


class StreamLoop:
    def __init__(
        self,
        signature: Signature,
        settings: ModelSettings,
        stats: Stats,
        clock: Clock,
        workers: WorkerPool,
        guard: Guard,
    ) -> None:
        self.queue = StreamQueue(signature, settings)
        self.open = OpenStreams(signature, settings, self.queue, stats, clock)
        self.running = RunningSteps(settings.max_compute_micros, clock)
        self._failures = StreamFailures(signature.name, settings, self.queue, self.open)
        self._seats: defaultdict[WorkerProcess, Seats] = defaultdict(Seats)
        self._kept: list[WorkerProcess] = []  # idle, but not given back to the pool
        self._signature = signature
        self._settings = settings
        self._stats = stats
        self._clock = clock
        self._workers = workers
        self._guard = guard
        self._is_admitting = True
        self._will_dispatch = False
        workers.on_idle = self._dispatch

    @property
    def is_ready(self) -> bool:
        return self._is_admitting and self._workers.ready_count > self.running.stuck_count(self._clock.now())

    def submit_many(
        self, requests: Sequence[Request], sink: Sink | ChunkSink, *, is_streamed: bool = False
    ) -> None:
        jobs: list[Job] = []
        for request in requests:
            stated_micros = request.timeout_micros
            timeout_s = (self._settings.timeout_micros if stated_micros is None else stated_micros) / 1e6
            layout = replace(request.layout, key=None)  # any streams may share a step
            deadline = request.arrived_at + timeout_s
            jobs.append(StreamJob(request, request.id, layout, deadline, sink, is_streamed=is_streamed))
        self.admit(jobs, self._clock.now())

    def admit(self, jobs: list[Job], now: float) -> None:
        for job in cast(list[StreamJob], jobs):
            if error := self._refusal(job, now):
                self.open.refuse(job, error)
                continue
            self.open.add([job])
            if job.layout.rows:
                self.queue.add([job], job.layout.rows, job.layout.nbytes)
            else:
                self.open.answer_empty(job)
        self._dispatch_soon()

    def withdraw(self, id: int) -> None:
        if self.open.withdraw(id):
            self._dispatch_soon()

    def set_paused(self, id: int, is_paused: bool) -> None:
        if isinstance(job := self.open.jobs.get(id), StreamJob):
            job.is_paused = is_paused
            self._dispatch_soon()

    def stop_admitting(self) -> None:
        self._is_admitting = False

    def close(self) -> None:
        """Fails whatever is still open."""
        self.stop_admitting()
        self.open.close()
        self.running.close()
        self._seats.clear()
        self._kept.clear()

    def _refusal(self, job: StreamJob, now: float) -> UnbatchError | None:
        settings, queue = self._settings, self.queue
        if job.is_streamed and job.layout.rows != 1:
            return InvalidArgument(f"A stream is one example, but the request has {job.layout.rows} rows.")
        if not self._is_admitting:
            return Unavailable("The server is shutting down.")
        if self._workers.is_failing_to_load and not self._workers.ready_count:
            return Unavailable("The model's worker died and can't be loaded again. The log has the cause.")
        if no_room := refusal_to_queue(job.layout, settings, queue.rows, queue.nbytes):
            return no_room
        wait_s = queue.least_wait_s(job, self._seat_count(now) * settings.workers)
        return hopeless_error(job) if wait_s and now + wait_s > job.deadline else None

    def _seat_count(self, now: float) -> int:
        return self._failures.seat_count(now) if self._guard.allows_sharing else 1

    def _dispatch_soon(self) -> None:
        """Dispatches after this turn of the loop, which may bring more requests."""
        if not self._will_dispatch:
            self._will_dispatch = True
            self._clock.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        """Gives each idle worker its next step."""
        self._will_dispatch, now = False, self._clock.now()
        self.open.expire_if_due(now)
        for worker in [
            each for each in self._seats if not each.is_alive and each not in self.running.by_worker
        ]:
            for stream in self._seats.pop(worker).streams.values():
                self._failures.restart(stream, _WORKER_LOST)
        idle = [worker for worker in self._kept if worker.is_alive]
        idle += [self._workers.take() for _ in range(self._workers.idle_count)]
        self._kept = []
        for at, worker in enumerate(idle):
            seats = self._seats[worker]
            streams = self._seat(seats, math.ceil(len(self.queue) / (len(idle) - at)), now)
            if streams or seats.dropped:
                self._launch(worker, seats, streams, now)
            else:
                self._release(worker)

    def _seat(self, seats: Seats, most_newcomers: int, now: float) -> list[Stream]:
        """The streams of a worker's next step."""
        seat_count = self._seat_count(now)
        free_count = seat_count - seats.review(self.open.jobs)
        if seats.streams and not self._guard.allows_sharing:
            free_count = 0  # even a paused stream must have the model to itself
        newcomers = [self.queue.take() for _ in range(min(free_count, most_newcomers))]
        newcomers = [stream for stream in newcomers if stream.job.id in self.open.jobs]
        for stream in newcomers:
            stream.steps_alone = stream.steps_alone or int(self._failures.is_wary(now))
        for stream in seats.excess_paused(seat_count) if newcomers else ():
            self.open.fail(
                stream.job.id,
                DeadlineExceeded("The stream was read too slowly, and others needed its place."),
            )
        return seats.next_step(newcomers, seat_count)

    def _launch(self, worker: WorkerProcess, seats: Seats, streams: list[Stream], now: float) -> None:
        newcomers, nbytes = [], 0
        for stream in streams:
            job = stream.job
            whole = job.whole or job
            if len(streams) > whole.batch_size:
                whole.batch_size = len(streams)
            if not stream.started_at:
                stream.started_at, whole.started_at = now, whole.started_at or now
                newcomers.append(
                    Newcomer(
                        stream.id,
                        job.request.arrays(self._signature),
                        job.layout.sizes,
                        job.request.parameters,
                    )
                )
                nbytes += job.layout.nbytes
        command, seats.dropped = Step([stream.id for stream in streams], newcomers, seats.dropped), []
        worker.send(lambda _: command, nbytes, partial(self._on_reply, worker))
        self.running.start(worker, streams, now)

    def _on_reply(self, worker: WorkerProcess, reply: Stepped | Failure, _: dict[str, Any]) -> None:
        now = self._clock.now()
        (streams, started_at), seats = self.running.finish(worker, now), self._seats.get(worker)
        if seats is None:  # the loop has closed
            return
        self._stats.busy_s += now - started_at
        if isinstance(reply, Failure):
            for stream in streams.values():
                seats.drop(stream)
            self._failures.on_failed_step(streams.values(), reply, now)
        else:
            self._record(seats, streams, reply, now - started_at, now)
        self._release(worker)
        self._dispatch()  # first, so that the worker computes while the chunks go out
        if isinstance(reply, Stepped):
            self.open.hand_out(streams, reply, now)

    def _record(
        self, seats: Seats, streams: dict[int, Stream], stepped: Stepped, step_s: float, now: float
    ) -> None:
        for id in stepped.ids:
            streams[id].chunk_count += 1
        for id in stepped.failures:
            del seats.streams[id]
        for id in stepped.ended:
            stream = seats.streams.pop(id)
            self.queue.on_stream_end(now - stream.started_at)
            self._guard.on_batch_done(Batch(self._signature, [stream.job.request], ()), {}, step_s)
        if rows := len(stepped.ids):
            self._stats.count_batch(rows, rows, 0, step_s)

    def _release(self, worker: WorkerProcess) -> None:
        """A model that may mix its streams isn't lent to the check in the middle of one."""
        if self._seats[worker].streams and not self._guard.allows_sharing:
            self._kept.append(worker)
        else:
            self._workers.give_back(worker)
