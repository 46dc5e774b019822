"""The steps that are running now, their figures, and the watch for one that hangs.

A stream has no deadline after its first chunk, so a step that is far slower than any before it is taken
to have hung once no deadline excuses it. A stated max_compute_micros replaces that.
"""

import math
from collections import Counter
from dataclasses import dataclass

from unbatch.core.timing import Clock
from unbatch.engine.stats import Stats
from unbatch.scheduling.hang_limit import MAX_EXCUSED_S, HangLimit
from unbatch.scheduling.seats import Stream
from unbatch.workers.messages import Failure, Stepped
from unbatch.workers.process import WorkerProcess

_BETWEEN_CHECKS_S = 0.25


@dataclass(slots=True)
class RunningStep:
    streams: dict[int, Stream]  # by id
    started_at: float


class RunningSteps:
    def __init__(self, max_compute_micros: int | None, stats: Stats, clock: Clock) -> None:
        self.by_worker: dict[WorkerProcess, RunningStep] = {}
        self._stated_limit_s = (max_compute_micros or 0) / 1e6
        self._hang_limit = HangLimit(None)
        self._between_checks_s = min(_BETWEEN_CHECKS_S, self._stated_limit_s / 4 or math.inf)
        self._stats = stats
        self._clock = clock
        self._alarm = clock.alarm(self._kill_hung)
        self.close = self._alarm.close

    def start(self, worker: WorkerProcess, streams: list[Stream], now: float) -> None:
        self.by_worker[worker] = RunningStep({stream.id: stream for stream in streams}, now)
        for stream in streams:
            whole = stream.job.whole or stream.job
            if not stream.started_at:
                stream.started_at, whole.started_at = now, whole.started_at or now
            if len(streams) > whole.batch_size:
                whole.batch_size = len(streams)
        worker.batches_run += 1
        worker.on_pause = self._excuse
        if self._alarm.due_at == math.inf:
            self._alarm.set(now + self._between_checks_s)

    def finish(self, worker: WorkerProcess, reply: Stepped | Failure, now: float) -> RunningStep:
        step = self.by_worker.pop(worker)
        duration_s = now - step.started_at
        self._stats.busy_s += duration_s
        if isinstance(reply, Stepped):
            self._hang_limit.observe(duration_s)
            for stream in step.streams.values():
                stream.running_s += duration_s
            if reply.ids:
                self._count_chunks([step.streams[id] for id in reply.ids], duration_s, now)
        return step

    def elapsed_s(self, now: float) -> float:
        """The time that the running steps have taken so far, summed."""
        return sum(now - step.started_at for step in self.by_worker.values())

    def stuck_count(self, now: float) -> int:
        """The live workers whose step is half way to being overdue, or further."""
        since = now - self._hang_limit.lenient_s() / 2
        return sum(worker.is_alive and step.started_at < since for worker, step in self.by_worker.items())

    def _count_chunks(self, streams: list[Stream], duration_s: float, now: float) -> None:
        stats = self._stats
        stats.count_batch(len(streams), len(streams), 0, duration_s)
        for last_chunk_at, count in Counter([stream.last_chunk_at for stream in streams]).items():
            if last_chunk_at:
                stats.chunk_gap_s.observe(now - last_chunk_at, count)
        for stream in streams:
            if not stream.chunk_count:
                stats.first_chunk_s.observe(now - stream.job.request.arrived_at)
            stream.chunk_count += 1
            stream.last_chunk_at = now

    def _excuse(self, worker: WorkerProcess, paused_s: float) -> None:
        """Time in a debugger doesn't count."""
        if step := self.by_worker.get(worker):
            step.started_at += paused_s

    def _kill_hung(self) -> None:
        now = self._clock.now()
        for worker, step in self.by_worker.items():
            if reason := self._reason_to_kill(step, now):
                worker.kill(reason)
        if self.by_worker:
            self._alarm.set(now + self._between_checks_s)

    def _reason_to_kill(self, step: RunningStep, now: float) -> str | None:
        elapsed_s = now - step.started_at
        if self._stated_limit_s:
            is_over = elapsed_s > self._stated_limit_s
            return f"A step outlasted max_compute_micros ({self._stated_limit_s:.3g} s)." if is_over else None
        is_excused = any(now < stream.job.deadline < math.inf for stream in step.streams.values())
        if elapsed_s > (MAX_EXCUSED_S if is_excused else self._hang_limit.lenient_s()):
            return f"A step ran for {elapsed_s:.0f} s. To allow longer, set max_compute_micros."
        return None
