"""One model that is being served: its workers, its guard and its dispatcher, wired together."""

import asyncio
from dataclasses import dataclass

from unbatch.checking.guard import Guard
from unbatch.core.timing import Clock
from unbatch.engine.dispatcher import Dispatcher
from unbatch.engine.stats import Stats
from unbatch.models.settings import ModelSettings
from unbatch.workers.pool import Recipe, WorkerPool
from unbatch.workers.process import WorkerProcess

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


class ServedModel:
    """It is a Door. Everything else here is for the repository and for the routes that describe it."""

    def __init__(self, recipe: Recipe, settings: ModelSettings, stats: Stats) -> None:
        self.signature = recipe.signature
        self.settings = settings
        self.stats = stats
        self.workers = WorkerPool(recipe, on_lost=stats.count_restart)
        self._clock = Clock()
        self._guard = Guard(self.signature, settings, self.workers, stats)
        self._dispatcher = Dispatcher(self.signature, settings, stats, self._clock, self.workers, self._guard)
        self.submit_many = self._dispatcher.submit_many
        self.withdraw = self._dispatcher.withdraw
        self.count_refusal = stats.count_error

    @property
    def is_ready(self) -> bool:
        return self._dispatcher.admission.is_open and self.workers.ready_count > 0

    @property
    def status(self) -> Status:
        queue = self._dispatcher.scheduler.queue
        busy_s = self.stats.busy_s + self._dispatcher.running.elapsed_s(self._clock.now())
        reason, is_dependent = self._guard.unbatched_reason, self._guard.is_dependent
        return Status(queue.rows, queue.nbytes, self.workers.ready_count, busy_s, reason, is_dependent)

    async def start(self, imported: WorkerProcess | None) -> None:
        await self.workers.start(imported, self._guard.warm_up)

    async def drain(self) -> None:
        """Refuses new requests, and returns when the accepted ones have ended."""
        self._dispatcher.admission.is_open = False
        while self._dispatcher.open.jobs:
            await asyncio.sleep(_DRAIN_CHECK_S)

    async def stop(self) -> None:
        """Fails whatever is still open, and ends the workers."""
        self._dispatcher.close()
        await asyncio.gather(self._guard.stop(), self.workers.stop())
