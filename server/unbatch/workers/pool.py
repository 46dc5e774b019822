"""Starts a model's workers, hands them out, and replaces any that die."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

from unbatch.core.timing import Alarm
from unbatch.models.errors import LoadError
from unbatch.workers.messages import Failure
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.process import WorkerProcess
from unbatch.workers.recipe import CodeChanged, Launch, ModelChanged, Recipe
from unbatch.workers.terminal import terminal_lock
from unbatch.workers.version import Version

log = logging.getLogger("unbatch")

_FIRST_BACKOFF_S = 0.5
_MAX_BACKOFF_S = 30
_LEAST_LOAD_LIMIT_S = 20.0
_LOAD_LIMIT_PER_FIRST_LOAD = 5


class WorkerSpent(Exception):
    """Raised by a warm-up that lost its worker through no fault of the model. Another is started."""


class WorkerPool:
    def __init__(
        self, recipe: Recipe, on_lost: Callable[[], None], reload: Callable[[str], Awaitable[None]]
    ) -> None:
        """`reload` is told why a new worker is unlike the others, and puts this pool out of use."""
        self.has_own_core = recipe.has_own_core
        self.on_idle: Callable[[], None] = lambda: None  # a new or borrowed worker has become free
        self._recipe = recipe
        self._on_lost = on_lost
        self._reload = reload
        self.version = Version()
        self._load_limit_s = _LEAST_LOAD_LIMIT_S
        self._idle: list[ModelWorker] = []
        self._ready: set[ModelWorker] = set()
        self._failed_places: set[int] = set()  # the index of each worker whose replacement failed
        self._borrowers: deque[asyncio.Future[ModelWorker]] = deque()
        self._starting: set[asyncio.Task[None]] = set()

    @property
    def idle_count(self) -> int:
        return len(self._idle)

    @property
    def is_failing_to_load(self) -> bool:
        """Whether every worker is gone, and no replacement is still on its first try."""
        return len(self._failed_places) == self._recipe.settings.workers

    @property
    def is_awaited(self) -> bool:
        """Whether someone is waiting to borrow the next worker that is free."""
        return bool(self._borrowers)

    @property
    def ready_count(self) -> int:
        """The workers that are loaded and warmed up, whether idle or busy."""
        return len(self._ready)

    @property
    def ready(self) -> list[ModelWorker]:
        """To look at. Only `take` and `borrow` give the right to use one."""
        return sorted(self._ready, key=lambda worker: worker.index)

    def take(self) -> ModelWorker:
        """An idle worker, which the caller must give back."""
        return self._idle.pop()

    def give_back(self, worker: WorkerProcess) -> None:
        own: ModelWorker = worker  # type: ignore[assignment]
        if not own.is_alive or own.is_being_probed:
            return
        while self._borrowers:
            if not (borrower := self._borrowers.popleft()).done():
                borrower.set_result(own)
                return
        self._idle.append(own)

    @contextlib.asynccontextmanager
    async def borrow(self) -> AsyncIterator[ModelWorker]:
        """The next worker to be free, ahead of any queued request."""
        lent: asyncio.Future[ModelWorker] = asyncio.get_running_loop().create_future()
        self._borrowers.append(lent)
        if self._idle:
            self.give_back(self.take())
        try:
            yield await lent
        finally:
            if not lent.cancelled():
                self._free(lent.result())

    async def start(
        self, imported: ModelWorker | None, warm_up: Callable[[WorkerProcess], Awaitable[None]]
    ) -> None:
        """`imported` is a worker that has described the target already, and needn't do it again."""
        self._warm_up = warm_up
        started_at = imported.started_at if imported else time.monotonic()
        launches = [
            Launch(self._recipe, None if at else imported) for at in range(self._recipe.settings.workers)
        ]
        await asyncio.gather(
            *(
                self._spawn(self._start(launch, partial(launch.load, at)))
                for at, launch in enumerate(launches)
            )
        )
        self._load_limit_s += _LOAD_LIMIT_PER_FIRST_LOAD * (time.monotonic() - started_at)

    async def stop(self) -> None:
        stopping = [worker.stop() for worker in self._ready]
        for worker in self._ready:
            worker.on_exit = None
        self._idle.clear()
        self._ready.clear()
        for task in self._starting:
            task.cancel()
        await asyncio.gather(*stopping, *self._starting, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._starting.add(task)
        task.add_done_callback(self._starting.discard)
        return task

    def _free(self, worker: ModelWorker) -> None:
        self.give_back(worker)
        self.on_idle()

    async def _start(self, launch: Launch, load: Callable[[], Awaitable[ModelWorker]]) -> None:
        try:
            while True:
                worker = await load()
                with contextlib.suppress(WorkerSpent):
                    await self._warm_up(worker)
                    break
            await self.version.add(worker, await launch.modules())
            if not worker.is_alive:
                raise LoadError(f"A worker of model {self._recipe.signature.address!r} died during warm-up.")
        except BaseException:
            await launch.stop()
            raise
        settings = self._recipe.settings
        worker.enter_service(
            may_repeat_requests=settings.isolate_failures, max_compute_micros=settings.max_compute_micros
        )
        worker.pool_history = self.version.longest_history
        worker.on_exit = partial(self._on_exit, worker)
        worker.on_probe_end = partial(self._free, worker)
        self._ready.add(worker)
        self._failed_places.discard(worker.index)
        self._free(worker)

    def _on_exit(self, worker: ModelWorker) -> None:
        self._ready.discard(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        self._on_lost()
        self._spawn(self._replace(worker))

    async def _replace(self, lost: ModelWorker) -> None:
        name, end = self._recipe.signature.address, await lost.wait()
        log.warning("Replacing worker %d of model %r. %r", lost.index, name, end.message)
        backoff_s, limit_s = _FIRST_BACKOFF_S, self._load_limit_s
        while True:
            try:
                return await self._try_to_replace(lost.index, limit_s)
            except Exception as error:  # whatever it was, giving up would leave the model dead
                self._failed_places.add(lost.index)
                log.error("Model %r has a worker missing. %s\nTrying again in %g s.", name, error, backoff_s)
                if isinstance(error, TimeoutError):
                    limit_s *= 2  # it may only have become slower
            await asyncio.sleep(backoff_s)
            backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)

    async def _try_to_replace(self, index: int, limit_s: float) -> None:
        launch = Launch(self._recipe)
        start = partial(self._start, launch, partial(self._load_replacement, launch, index))
        try:
            await _within(limit_s, start())
        except ModelChanged as change:
            try:
                await _within(limit_s, self._reload(str(change)))
            except (LoadError, TimeoutError) as error:
                if not isinstance(change, CodeChanged):
                    raise
                log.error("The reload failed, so the new worker will run the old code. %s", error)
                launch.pinned_modules = self.version.saved_modules
                await _within(limit_s, start())

    async def _load_replacement(self, launch: Launch, index: int) -> ModelWorker:
        worker = await self.version.load_same(launch, index)
        if not worker.history and any(each.history for each in self._ready):
            # It has passed none of the earlier batches. That is its own fault if another worker still can.
            async with self.borrow() as other:
                outcomes = [await other.replay(each) for each in other.history.replays[-1:]]
            if any(not isinstance(outcome, Failure) for outcome in outcomes):
                raise LoadError(
                    f"A new worker of model {self._recipe.signature.address!r} fails what the others pass."
                )
        return worker


async def _within(limit_s: float, loading: Awaitable[None]) -> None:
    def give_up() -> None:
        if terminal_lock.locked():  # it may be at a breakpoint
            alarm.set(time.monotonic() + limit_s)
        else:
            timeout.reschedule(0)

    try:
        with contextlib.closing(alarm := Alarm(give_up)):
            async with asyncio.timeout(None) as timeout:
                alarm.set(time.monotonic() + limit_s)
                await loading
    except TimeoutError:
        raise TimeoutError(f"Loading took longer than {limit_s:.0f} s, and was given up.") from None
