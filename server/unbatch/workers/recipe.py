"""Starting a worker, and loading a model in it."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unbatch.models.errors import LoadError
from unbatch.models.onnx_model import provider_in
from unbatch.models.onnx_pad import with_pad
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.models.targets import split_target
from unbatch.workers.messages import Call, Describe, Description, Failure, Load
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.modules import Modules, imported_modules
from unbatch.workers.sharing.families import must_start_afresh, start_worker


class ModelChanged(LoadError):
    """A new worker isn't running the model that the others are. The message says what differs."""


class CodeChanged(ModelChanged):
    """Unlike old weights, old code can still be had, from its saved text."""


@dataclass(frozen=True)
class Recipe:
    """All that is needed to start one of a model's workers."""

    target: str | bytes
    position: int  # among the target's models
    signature: Signature
    init: Mapping[str, Any]
    settings: ModelSettings
    threads: int
    has_own_core: bool
    needs_gpus_assigned: bool
    is_served: bool  # or it is only a step of a pipeline
    gpus: Sequence[str] = ()  # to be shared out, one to each worker
    source: bytes | None = None  # of a file.py target, so that a replacement runs the same text


class Launch:
    """The workers tried for one place in a pool. Each ends before the next starts, to save memory."""

    def __init__(self, recipe: Recipe, imported: ModelWorker | None = None) -> None:
        """`imported` is a worker that has described the target already, and needn't do it again."""
        self.pinned_modules: Modules = {}  # to be imported as they were, and not from disk
        self._recipe = recipe
        self._worker = imported
        self._is_imported = imported is not None
        self._may_fork = True

    async def load(self, index: int) -> ModelWorker:
        recipe = self._recipe
        if not self._is_imported:
            await self._import(index)
        assert self._worker
        self._is_imported, self._worker.index = False, index
        self._worker.monitor.name_after_model(recipe.signature, index)
        load = Load(recipe.position, recipe.init, recipe.settings.backend, index, recipe.has_own_core)
        reply = await self._worker.ask(load)
        if await must_start_afresh(self._worker, reply, is_loaded=True):
            self._may_fork = False
            return await self.load(index)
        check_loaded(reply, f"Loading model {recipe.signature.address!r}")
        return self._worker

    async def modules(self) -> Modules:
        """Those that the worker has imported."""
        assert self._worker
        target, source = self._recipe.target, self._recipe.source
        own_file = str(Path(split_target(str(target))[0]).resolve()) if source is not None else None
        found: Modules = check_loaded(
            await self._worker.ask(Call(imported_modules, (own_file,))),
            f"Loading model {self._recipe.signature.address!r}",
        )
        return found | self.pinned_modules

    async def stop(self) -> None:
        if self._worker:
            await self._worker.stop()

    async def _import(self, index: int) -> None:
        recipe = self._recipe
        await self.stop()
        gpu = recipe.gpus[index % len(recipe.gpus)] if recipe.gpus else None
        self._worker, described = await import_target(
            recipe.target,
            recipe.source,
            recipe.init,
            recipe.threads,
            gpu,
            self.pinned_modules,
            may_fork=self._may_fork,
        )
        found = described[recipe.position :]
        if not found or not with_pad(found[0].signature, recipe.settings.pad).is_interchangeable_with(
            recipe.signature
        ):
            raise CodeChanged("The model's signature has changed on disk.")


async def import_target(
    target: str | bytes,
    source: bytes | None,
    init: Mapping[str, Any],
    threads: int,
    gpu: str | None = None,
    pinned_modules: Modules | None = None,
    *,
    may_fork: bool = True,
) -> tuple[ModelWorker, list[Description]]:
    """Starts a worker, and has it import a target."""
    try:
        worker = await start_worker(target, source, threads, gpu, may_fork=may_fork)
    except OSError as error:
        raise LoadError(f"Can't start a worker process: {error.strerror}.") from None
    try:
        reply = await worker.ask(Describe(target, source, sys.path, provider_in(init), pinned_modules or {}))
        if not await must_start_afresh(worker, reply):
            what = f"Importing {target}" if isinstance(target, str) else "Importing the model"
            return worker, check_loaded(reply, what)
    except BaseException:
        await asyncio.shield(worker.stop())
        raise
    await asyncio.shield(worker.stop())
    return await import_target(target, source, init, threads, gpu, pinned_modules, may_fork=False)


def check_loaded(reply: Any, what: str) -> Any:
    if isinstance(reply, Failure):
        detail = f"\n{reply.traceback.rstrip()}" if reply.traceback else f" {reply.message}"
        raise LoadError(f"{what} failed.{detail}")
    return reply
