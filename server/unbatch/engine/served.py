"""One model that is being served: its workers, its guard and its dispatcher, wired together."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from unbatch.checking.guard import Guard
from unbatch.core.timing import Clock
from unbatch.engine.cohorts import Cohorts
from unbatch.engine.dispatcher import Dispatcher
from unbatch.engine.stats import Stats
from unbatch.engine.streams.loop import StreamLoop
from unbatch.models.sequences import for_callers
from unbatch.scheduling.job import Job
from unbatch.scheduling.queue import Queue
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.pool import WorkerPool
from unbatch.workers.recipe import Recipe
from unbatch_client.errors import Unavailable

_DRAIN_CHECK_S = 0.005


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
    """A model's Door, together with what the repository and the describing routes need of it."""

    cohorts: Cohorts | None = None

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
        self._dispatcher = self._make_loop(
            recipe.signature, settings, stats, self._clock, self.workers, self._guard
        )
        self.count_refusal = stats.count_error

    @property
    def is_ready(self) -> bool:
        return self._dispatcher.is_ready

    @property
    def status(self) -> Status:
        queue = self._queue
        busy_s = self.stats.busy_s + self._dispatcher.running.elapsed_s(self._clock.now())
        reason, is_dependent = self._guard.unbatched_reason, self._guard.is_dependent
        return Status(queue.rows, queue.nbytes, self.workers.ready_count, busy_s, reason, is_dependent)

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
        self._dispatcher.withdraw(id)
        if self._successor:
            self._successor.withdraw(id)

    def hand_over(self, successor: "ServedModel | None") -> None:
        """Moves the open requests to the next version, when this one has no worker left to finish them."""
        if self.cohorts:
            self.cohorts.disband()
        if not (successor and successor.signature.is_interchangeable_with(self.signature)):
            self._fail_open_requests("The model was replaced by one with another signature.")
            return
        self._successor, open_requests = successor, self._dispatcher.open
        for job in list(open_requests.jobs.values()):
            del open_requests.jobs[job.id]
            open_requests.forget_progress(job)  # no answer may hold rows from both versions
            successor._dispatcher.admission.admit([self._afresh(job)], self._clock.now())
            self._clock.call_soon(successor.workers.on_idle)

    async def start(self, imported: ModelWorker | None) -> None:
        await self.workers.start(imported, self._guard.warm_up)

    async def drain(self) -> None:
        """Refuses new requests, and returns when the accepted ones have ended."""
        self._dispatcher.stop_admitting()
        await until(lambda: not self._dispatcher.open.jobs)

    async def stop(self) -> None:
        """Fails whatever is still open, and ends the workers."""
        self._dispatcher.close()
        await asyncio.gather(self._guard.stop(), self.workers.stop())

    def _make_loop(self, *parts: Any) -> Dispatcher | StreamLoop:
        """Makes the loop that feeds the workers, and connects `submit_many` to it."""
        dispatcher = Dispatcher(*parts)
        self._queue: Queue = dispatcher.scheduler.queue
        self.submit_many = dispatcher.submit_many
        self.cohorts = dispatcher.cohorts if dispatcher.suits_bundles else None
        return dispatcher

    def _afresh(self, job: Job) -> Job:
        """An open request as it came, but for the record that some of it was computed."""
        return Job(job.request, job.id, job.layout, job.deadline, job.sink, started_at=job.started_at)

    def _fail_open_requests(self, reason: str) -> None:
        for id in list(self._dispatcher.open.jobs):
            self._dispatcher.open.fail(id, Unavailable(reason))


async def until(is_done: Callable[[], bool]) -> None:
    """Polls, so that no request's ending need check whether its model is draining."""
    while not is_done():
        await asyncio.sleep(_DRAIN_CHECK_S)
