"""One model that is being served: its workers, its guard and its dispatcher, wired together."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import asdict

from unbatch.checking.guard import Guard
from unbatch.core.timing import Clock
from unbatch.engine.dispatcher import Dispatcher
from unbatch.engine.sequences import Sequences
from unbatch.engine.stats import Stats
from unbatch.engine.streams.loop import StreamLoop
from unbatch.models.sequences import for_callers
from unbatch.scheduling.job import Job
from unbatch.scheduling.queue import Queue
from unbatch.scheduling.seats import StreamJob
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.pool import WorkerPool
from unbatch.workers.recipe import Recipe
from unbatch_client.errors import Unavailable

DRAIN_CHECK_S = 0.005


@dataclass(frozen=True)
class Status:
    """What a model is doing now."""

    queued_rows: int
    queued_bytes: int
    ready_workers: int
    busy_s: float  # summed over workers since the server started, with the running batches' time so far
    unbatched_reason: str | None
    is_dependent: bool
    open_sequences: int = 0


class ServedModel:
    """It is a Door, or a StreamDoor. All else here is for the repository and the routes that describe it."""

    def __init__(
        self, recipe: Recipe, stats: Stats, reload: Callable[["ServedModel", str], Awaitable[None]]
    ) -> None:
        """`reload` is called, with the reason, if a replacement worker turns out to run another version."""
        self.target = recipe.target
        self.is_served = recipe.is_served
        self.signature = for_callers(recipe.signature)
        self.worker_signature = recipe.signature  # in which any state is among the inputs and outputs
        self.settings = settings = recipe.settings
        self.stats = stats
        self.workers = WorkerPool(recipe, on_lost=stats.count_restart, reload=partial(reload, self))
        self._successor: ServedModel | None = None
        self._clock = Clock()
        self._guard = Guard(recipe.signature, settings, self.workers, stats)
        parts = recipe.signature, settings, stats, self._clock, self.workers, self._guard
        self._dispatcher: Dispatcher | StreamLoop
        self.sequences: Sequences | None = None
        if self.signature.streams:
            self._dispatcher = loop = StreamLoop(*parts)
            self._queue: Queue = loop.queue
            self.open_streams = partial(loop.submit_many, is_streamed=True)
        else:
            self._dispatcher = dispatcher = Dispatcher(*parts)
            self._queue = dispatcher.scheduler.queue
            if self.signature.state:
                self.sequences = Sequences(dispatcher, recipe.signature, settings, stats, self._clock)
        self.submit_many = (self.sequences or self._dispatcher).submit_many
        self.count_refusal = stats.count_error

    @property
    def is_ready(self) -> bool:
        return self._dispatcher.is_ready

    @property
    def status(self) -> Status:
        queue = self._queue
        busy_s = self.stats.busy_s + self._dispatcher.running.elapsed_s(self._clock.now())
        reason, is_dependent = self._guard.unbatched_reason, self._guard.is_dependent
        ready_count, sequence_count = (
            self.workers.ready_count,
            len(self.sequences.open) if self.sequences else 0,
        )
        return Status(queue.rows, queue.nbytes, ready_count, busy_s, reason, is_dependent, sequence_count)

    @property
    def is_random(self) -> bool:
        """Whether a check has seen one batch give different answers."""
        return self._guard.is_random

    @property
    def queued_rows(self) -> int:
        return self._queue.rows

    def started_at(self, id: int) -> float:
        """When the model first saw any of an open request. Zero if it hasn't yet."""
        job = self._dispatcher.open.jobs.get(id)
        return job.started_at if job else 0.0

    def withdraw(self, id: int) -> None:
        (self.sequences or self._dispatcher).withdraw(id)
        if self._successor:
            self._successor.withdraw(id)

    def set_paused(self, id: int, is_paused: bool) -> None:
        assert isinstance(self._dispatcher, StreamLoop)
        self._dispatcher.set_paused(id, is_paused)
        if self._successor:
            self._successor.set_paused(id, is_paused)

    def hand_over(self, successor: "ServedModel | None") -> None:
        """Moves the open requests to the next version, when this one has no worker left to finish them."""
        if self.signature.streams:
            self.workers.on_idle()  # the loop then sees that its workers are gone, and ends what had begun
        open_requests = self._dispatcher.open
        if self.sequences:  # the next version must not go on from this one's state
            self.sequences.close()
        elif successor and successor.signature.is_interchangeable_with(self.signature):
            self._successor = successor
        for job in list(open_requests.jobs.values()):
            if not self._successor:
                how = "that lacks its sequences" if self.sequences else "with another signature"
                open_requests.fail(job.id, Unavailable(f"The model was replaced by one {how}."))
                continue
            del open_requests.jobs[job.id]
            open_requests.forget_progress(job)  # no answer may hold rows from both versions
            self._successor._adopt(job)

    def _adopt(self, job: Job) -> None:
        fresh = Job(job.request, job.id, job.layout, job.deadline, job.sink, started_at=job.started_at)
        if isinstance(job, StreamJob):
            fresh = StreamJob(**asdict(fresh), is_streamed=job.is_streamed, is_paused=job.is_paused)
        self._dispatcher.admission.admit([fresh], self._clock.now())
        self._clock.call_soon(self.workers.on_idle)

    async def start(self, imported: ModelWorker | None) -> None:
        await self.workers.start(imported, self._guard.warm_up)

    async def drain(self) -> None:
        """Refuses new requests, and returns when the accepted ones have ended."""
        if self.sequences:
            self.sequences.stop_admitting()
            while self.sequences.has_waiting:
                await asyncio.sleep(DRAIN_CHECK_S)
        self._dispatcher.stop_admitting()
        while self._dispatcher.open.jobs:
            await asyncio.sleep(DRAIN_CHECK_S)

    async def stop(self) -> None:
        """Fails whatever is still open, and ends the workers."""
        if self.sequences:
            self.sequences.close()
        self._dispatcher.close()
        await asyncio.gather(self._guard.stop(), self.workers.stop())
