"""Starts a model's workers, and replaces any that die."""

import asyncio
import contextlib
import logging
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from unbatch.models.errors import LoadError
from unbatch.models.signature import Signature
from unbatch.workers.messages import Describe, Description, Failure, Load
from unbatch.workers.process import WorkerProcess

log = logging.getLogger("unbatch")

_FIRST_BACKOFF_S = 0.5
_MAX_BACKOFF_S = 30


class WorkerSpent(Exception):
    """Raised by a warm-up that lost its worker through no fault of the model. Another is started."""


@dataclass(frozen=True)
class Recipe:
    """All that is needed to start one of a model's workers."""

    target: str | bytes
    position: int  # among the target's models
    signature: Signature
    init: Mapping[str, Any]
    backend: str
    workers: int
    threads: int
    has_own_core: bool
    source: bytes | None = None  # of a file.py target, so that a replacement runs the same version


async def describe(
    worker: WorkerProcess, target: str | bytes, source: bytes | None = None
) -> list[Description]:
    """Has a fresh worker import a target."""
    what = f"Importing {target}" if isinstance(target, str) else "Importing the model"
    reply = await worker.ask(Describe(target, source, sys.path))
    descriptions: list[Description] = check_loaded(reply, what)
    return descriptions


def check_loaded(reply: Any, what: str) -> Any:
    if isinstance(reply, Failure):
        detail = f"\n{reply.traceback.rstrip()}" if reply.traceback else f" {reply.message}"
        raise LoadError(f"{what} failed.{detail}")
    return reply


class WorkerPool:
    def __init__(self, recipe: Recipe, on_lost: Callable[[], None]) -> None:
        self.has_own_core = recipe.has_own_core
        self.is_failing_to_load = False
        self.on_idle: Callable[[], None] = lambda: None  # a new or borrowed worker has become free
        self._recipe = recipe
        self._on_lost = on_lost
        self._idle: list[WorkerProcess] = []
        self._ready: set[WorkerProcess] = set()
        self._borrowers: deque[asyncio.Future[WorkerProcess]] = deque()
        self._starting: set[asyncio.Task[None]] = set()

    @property
    def idle_count(self) -> int:
        return len(self._idle)

    @property
    def ready_count(self) -> int:
        """The workers that are loaded and warmed up, whether idle or busy."""
        return len(self._ready)

    def take(self) -> WorkerProcess:
        """An idle worker, which the caller must give back."""
        return self._idle.pop()

    def give_back(self, worker: WorkerProcess) -> None:
        if not worker.is_alive:
            return
        while self._borrowers:
            if not (borrower := self._borrowers.popleft()).done():
                borrower.set_result(worker)
                return
        self._idle.append(worker)

    @contextlib.asynccontextmanager
    async def borrow(self) -> AsyncIterator[WorkerProcess]:
        """The next worker to be free, ahead of any queued request."""
        lent: asyncio.Future[WorkerProcess] = asyncio.get_running_loop().create_future()
        self._borrowers.append(lent)
        if self._idle:
            self.give_back(self.take())
        try:
            yield await lent
        finally:
            if not lent.cancelled():
                self.give_back(lent.result())
                self.on_idle()

    async def start(
        self, imported: WorkerProcess | None, warm_up: Callable[[WorkerProcess], Awaitable[None]]
    ) -> None:
        """`imported` is a worker that has described the target already, and needn't do it again."""
        self._warm_up = warm_up
        await asyncio.gather(
            *(self._spawn(self._start(at, None if at else imported)) for at in range(self._recipe.workers))
        )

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

    async def _start(self, index: int, imported: WorkerProcess | None = None) -> None:
        recipe = self._recipe
        worker = imported or WorkerProcess(recipe.threads)
        try:
            if not imported:
                found = (await describe(worker, recipe.target, recipe.source))[recipe.position :]
                if not found or not found[0].signature.is_interchangeable_with(recipe.signature):
                    raise LoadError("The model's signature has changed on disk. Send SIGHUP to load it.")
            loading = f"Loading model {recipe.signature.name!r}"
            load = Load(recipe.position, recipe.init, recipe.backend, index, recipe.has_own_core)
            check_loaded(await worker.ask(load), loading)
            await self._warm_up(worker)
            if not worker.is_alive:
                raise LoadError(f"{loading} failed. The worker died during warm-up.")
        except WorkerSpent:
            await worker.stop()
            await self._start(index)
            return
        except BaseException:
            await worker.stop()
            raise
        worker.on_exit = partial(self._on_exit, worker, index)
        self._ready.add(worker)
        self.give_back(worker)
        self.is_failing_to_load = False
        self.on_idle()

    def _on_exit(self, worker: WorkerProcess, index: int, end: Failure) -> None:
        log.warning("Replacing worker %d of model %r. %r", index, self._recipe.signature.name, end.message)
        self._ready.discard(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        self._on_lost()
        self._spawn(self._replace(index))

    async def _replace(self, index: int) -> None:
        backoff_s = _FIRST_BACKOFF_S
        while True:
            try:
                return await self._start(index)
            except Exception as error:  # whatever it was, giving up would leave the model dead
                self.is_failing_to_load = True
                log.error("%s\nTrying again in %g s.", error, backoff_s)
            await asyncio.sleep(backoff_s)
            backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)
