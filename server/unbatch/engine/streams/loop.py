"""A streaming model's loop, in place of the dispatcher: seat the streams, step, hand out the chunks.

Each row of a request is one stream. It stays with the worker that started it, which holds its state.
Streams join and leave between steps.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from unbatch.checking.guard import Guard
from unbatch.checking.stream_watch import StreamWatch
from unbatch.core.timing import Clock
from unbatch.engine.door import ChunkSink, Sink
from unbatch.engine.stats import Stats
from unbatch.engine.streams.admission import StreamAdmission
from unbatch.engine.streams.failures import StreamFailures
from unbatch.engine.streams.open_streams import OpenStreams
from unbatch.engine.streams.running_steps import RunningStep, RunningSteps
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job
from unbatch.scheduling.seats import Seats, Stream, StreamJob
from unbatch.scheduling.stream_queue import StreamQueue
from unbatch.workers.messages import Failure, Newcomer, Step, Stepped
from unbatch.workers.pool import WorkerPool
from unbatch.workers.process import WorkerProcess
from unbatch_client.errors import DeadlineExceeded

_READ_TOO_SLOWLY = "The stream was read too slowly, and others needed its place."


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
        self.queue = queue = StreamQueue(signature, settings)
        self.open = OpenStreams(signature, settings, queue, stats, clock)
        self.running = RunningSteps(settings.max_compute_micros, stats, clock)
        self.admission = StreamAdmission(settings, queue, workers, self.open, self._seat_count)
        self._failures = StreamFailures(signature.name, settings, queue, self.open)
        self._watch = StreamWatch(signature, settings.max_rows, guard)
        self._seats: defaultdict[WorkerProcess, Seats] = defaultdict(Seats)
        self._kept: list[WorkerProcess] = []  # idle, but not given back to the pool
        self._signature = signature
        self._settings = settings
        self._clock = clock
        self._workers = workers
        self._guard = guard
        self._will_dispatch = False
        workers.on_idle = self._dispatch

    @property
    def is_ready(self) -> bool:
        return self.admission.is_open and self._workers.ready_count > self.running.stuck_count(
            self._clock.now()
        )

    @property
    def holds_states(self) -> bool:
        """Whether any worker still has a stream's state, or is busy freeing one."""
        return bool(self.running.by_worker) or any(
            each.streams or each.dropped for each in self._seats.values()
        )

    def submit_many(
        self, requests: Sequence[Request], sink: Sink | ChunkSink, *, is_streamed: bool = False
    ) -> None:
        jobs: list[Job] = []
        for request in requests:
            layout = replace(request.layout, key=None)  # any streams may share a step
            deadline = request.deadline(self._settings.timeout_micros)
            jobs.append(StreamJob(request, request.id, layout, deadline, sink, is_streamed=is_streamed))
        self.admission.admit(jobs, self._clock.now())
        self._dispatch_soon()

    def withdraw(self, id: int) -> None:
        if self.open.withdraw(id):
            self._dispatch_soon()

    def set_paused(self, id: int, is_paused: bool) -> None:
        if isinstance(job := self.open.jobs.get(id), StreamJob):
            job.is_paused = is_paused
            self._dispatch_soon()

    def stop_admitting(self) -> None:
        self.admission.is_open = False

    def close(self) -> None:
        """Fails whatever is still open."""
        self.stop_admitting()
        self.open.close()
        self.running.close()
        self._seats.clear()
        self._kept.clear()

    def _dispatch_soon(self) -> None:
        """Dispatches after this turn of the loop, which may bring more requests."""
        if not self._will_dispatch:
            self._will_dispatch = True
            self._clock.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        """Gives each idle worker its next step."""
        self._will_dispatch, now = False, self._clock.now()
        self.open.expire_if_due(now)
        for worker in self._seats.keys() - self.running.by_worker.keys():
            if not worker.is_alive:
                self._failures.on_worker_lost(self._seats.pop(worker).streams.values())
        idle, self._kept = [worker for worker in self._kept if worker.is_alive], []
        idle += [self._workers.take() for _ in range(self._workers.idle_count)]
        for at, worker in enumerate(idle):
            seats, fair_share = self._seats[worker], math.ceil(len(self.queue) / (len(idle) - at))
            streams = self._seat(seats, fair_share, now)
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
        newcomers = self.queue.take(min(free_count, most_newcomers), self.open.jobs)
        for stream in newcomers:
            stream.steps_alone = stream.steps_alone or int(self._failures.is_wary(now))
        for stream in seats.excess_paused(seat_count) if newcomers else ():
            self.open.fail(stream.job.id, DeadlineExceeded(_READ_TOO_SLOWLY))
        return seats.next_step(newcomers, seat_count)

    def _seat_count(self, now: float) -> int:
        return self._failures.seat_count(now) if self._guard.allows_sharing else 1

    def _launch(self, worker: WorkerProcess, seats: Seats, streams: list[Stream], now: float) -> None:
        rows = {stream.id: stream.job.request for stream in streams if not stream.started_at}
        newcomers = [
            Newcomer(id, row.arrays(self._signature), row.layout.sizes, row.parameters)
            for id, row in rows.items()
        ]
        command, seats.dropped = Step([stream.id for stream in streams], newcomers, seats.dropped), []
        nbytes = sum(row.layout.nbytes for row in rows.values())
        worker.send(lambda _: command, nbytes, partial(self._on_reply, worker))
        self.running.start(worker, streams, now)

    def _on_reply(self, worker: WorkerProcess, reply: Stepped | Failure, _: dict[str, Any]) -> None:
        now = self._clock.now()
        step, seats = self.running.finish(worker, reply, now), self._seats.get(worker)
        if seats is None:  # the loop has closed
            return
        if isinstance(reply, Failure):
            for stream in step.streams.values():
                seats.drop(stream)
            self._failures.on_failed_step(step.streams.values(), reply, now)
        else:
            self._unseat_ended(seats, step, reply, now)
        self._release(worker)
        self._dispatch()  # first, so that the worker computes while the chunks go out
        if isinstance(reply, Stepped):
            self.open.hand_out(step.streams, reply, now)

    def _unseat_ended(self, seats: Seats, step: RunningStep, stepped: Stepped, now: float) -> None:
        for id in stepped.failures:
            del seats.streams[id]
        for id in stepped.ended:
            stream = seats.streams.pop(id)
            share_of_steps = stream.chunk_count / len(step.streams)
            self.queue.on_stream_end(stream.running_s)
            self._watch.on_stream_end(stream.job.request, share_of_steps, now - step.started_at)

    def _release(self, worker: WorkerProcess) -> None:
        """Gives a worker back, unless it holds a stream that the check's trials could get mixed with."""
        if self._seats[worker].streams and not self._guard.allows_sharing:
            self._kept.append(worker)
        else:
            self._workers.give_back(worker)
