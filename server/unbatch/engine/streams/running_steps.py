"""The steps that are running now, and their figures."""

import math
from collections import Counter

from unbatch.core.timing import Clock
from unbatch.engine.hang_watch import HangWatch, Work
from unbatch.engine.stats import Stats
from unbatch.scheduling.hang_limit import HangLimit
from unbatch.scheduling.seats import Stream
from unbatch.workers.messages import Failure, Stepped
from unbatch.workers.process import WorkerProcess


class RunningStep(Work):
    streams: dict[int, Stream]  # by id


class RunningSteps(HangWatch[RunningStep]):
    """A step has no expected time, so it is overdue once it is far slower than any before it."""

    def __init__(self, max_compute_micros: int | None, stats: Stats, clock: Clock) -> None:
        super().__init__(max_compute_micros, clock)
        self._hang_limit = HangLimit(None)
        self._stats = stats

    def start(self, worker: WorkerProcess, streams: list[Stream], now: float) -> None:
        by_id = {stream.id: stream for stream in streams}
        self._watch(worker, RunningStep(by_id, started_at=now, overdue_after_s=self._hang_limit.lenient_s()))
        for stream in streams:
            whole = stream.job.whole or stream.job
            if not stream.started_at:
                stream.started_at, whole.started_at = now, whole.started_at or now
            if len(streams) > whole.batch_size:
                whole.batch_size = len(streams)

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

    def _count_chunks(self, streams: list[Stream], duration_s: float, now: float) -> None:
        stats = self._stats
        stats.count_batches(len(streams), duration_s)
        stats.count_elements(len(streams), 0)
        for last_chunk_at, count in Counter([stream.last_chunk_at for stream in streams]).items():
            if last_chunk_at:
                stats.chunk_gap_s.observe(now - last_chunk_at, count)
        for stream in streams:
            if not stream.chunk_count:
                stats.first_chunk_s.observe(now - stream.job.request.arrived_at)
            stream.chunk_count += 1
            stream.last_chunk_at = now

    def _is_excused(self, overdue: RunningStep, now: float) -> bool:
        """A stream's deadline is infinite after its first chunk, and then excuses nothing."""
        return any(now < stream.job.deadline < math.inf for stream in overdue.streams.values())
