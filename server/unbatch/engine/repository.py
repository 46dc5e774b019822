"""The models being served: loading them, replacing them with a new version, and stopping them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias, TypeVar

from unbatch.engine.plan import Plan
from unbatch.engine.served import ServedModel
from unbatch.engine.stats import Stats
from unbatch.models.errors import LoadError
from unbatch.models.settings import ModelSettings
from unbatch.models.targets import read_source
from unbatch.workers.gpus import visible_gpus
from unbatch.workers.messages import Call, Description
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.recipe import Recipe, check_loaded, describe, start_worker
from unbatch.workers.threads import threads_per_worker
from unbatch_client.errors import NotFound, Unavailable, brief

log = logging.getLogger("unbatch")

Result = TypeVar("Result")
Found: TypeAlias = Mapping[str | bytes, list[Description]]  # the models in each target


class Repository:
    def __init__(self) -> None:
        self.models: dict[str, ServedModel] = {}  # empty until the first load ends; replaced, never changed
        self._plan = Plan()
        self._found: Found = {}
        self._stats: defaultdict[str, Stats] = defaultdict(Stats)
        self._retiring: dict[ServedModel, asyncio.Task[None]] = {}
        self._reload_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def is_ready(self) -> bool:
        return bool(self.models) and all(model.is_ready for model in self.models.values())

    def find(self, name: str) -> ServedModel:
        if model := self.models.get(name):
            return model
        if not self.models:
            raise Unavailable("The server is still loading its models.")
        raise NotFound(f"There is no model {brief(name)}. The server has {', '.join(self.models)}.")

    async def load(self, plan: Plan) -> None:
        """Loads the plan's models beside the current ones, then switches. A failure changes nothing."""
        models, self._found = await self._start(plan, known={})
        self._plan = plan
        self._switch_to(models)

    async def drain(self) -> None:
        await self._for_every_model(ServedModel.drain)

    async def stop(self) -> None:
        await self._for_every_model(ServedModel.stop)
        await _all(list(self._retiring.values()))

    async def _start(
        self, plan: Plan, known: Found, only: str | None = None
    ) -> tuple[dict[str, ServedModel], Found]:
        """Starts the plan's models, or `only` one of them. Targets that are `known` aren't imported."""
        # What a target holds is known only once a worker imports it. That worker goes on to serve.
        workers = ModelSettings.check(plan.settings, "Settings").workers * len(plan.all_targets)
        sources = {target: read_source(target) for target in plan.all_targets if target not in known}
        importers: dict[str | bytes, ModelWorker] = {}
        loaded: dict[ServedModel, ModelWorker | None] = {}
        try:
            for target in sources:
                importers[target] = start_worker(threads_per_worker(workers))
            described = await _all(
                describe(importers[target], target, source, plan.init_for(target))
                for target, source in sources.items()
            )
            found = {**known, **dict(zip(sources, described, strict=True))}
            spare = dict(importers)
            for recipe in plan.resolve(found):
                name, target = recipe.signature.name, recipe.target
                if only in (None, name):
                    gpus = await _gpus_to_share_out(recipe, importers[target])
                    recipe = replace(recipe, source=sources[target], gpus=gpus)
                    model = ServedModel(recipe, self._stats[name], self._reload_changed)
                    suits = target in spare and spare[target].threads == recipe.threads and not gpus
                    loaded[model] = spare.pop(target) if suits else None
            if not loaded:
                raise LoadError(f"Model {only!r} is no longer in its target. Send SIGHUP to load what is.")
            starting = [model.start(importer) for model, importer in loaded.items()]
            await _all([*starting, *(worker.stop() for worker in spare.values())])
        except BaseException:
            # Shielded, as being cancelled now would leave processes behind.
            stopping = [model.stop() for model in loaded] + [worker.stop() for worker in importers.values()]
            await asyncio.shield(asyncio.gather(*stopping))
            raise
        return {model.signature.name: model for model in loaded}, found

    async def _reload_changed(self, model: ServedModel, change: str) -> None:
        """Replaces all of a model's workers, since a new one would not be like the rest."""
        name = model.signature.name
        async with self._reload_locks[name]:  # several of its workers may have died at once
            if self.models.get(name) is model:
                log.warning("Reloading model %r, so that all its workers run one version. %s", name, change)
                others = {target: each for target, each in self._found.items() if target != model.target}
                reloaded, _ = await self._start(self._plan, known=others, only=name)
                if self.models.get(name) is model:
                    self._switch_to(self.models | reloaded)
                    log.info("Reloaded %s.", name)
                else:  # `load` has finished meanwhile
                    self._retire(reloaded[name])
            elif model not in self._retiring:
                raise LoadError(f"Model {name!r} changed while it was being loaded. {change}")
        if not model.workers.ready_count:
            model.hand_over(self.models.get(name))

    def _switch_to(self, models: dict[str, ServedModel]) -> None:
        replaced, self.models = self.models, models
        for name, model in replaced.items():
            if models.get(name) is not model:
                self._retire(model)

    def _retire(self, model: ServedModel) -> None:
        async def finish() -> None:
            await model.drain()
            await model.stop()
            del self._retiring[model]

        self._retiring[model] = asyncio.create_task(finish())

    async def _for_every_model(self, action: Callable[[ServedModel], Awaitable[None]]) -> None:
        """Including any that is loaded meanwhile in place of another."""
        done: set[ServedModel] = set()
        while models := {*self.models.values(), *self._retiring} - done:
            await _all(map(action, models))
            done |= models


async def _gpus_to_share_out(recipe: Recipe, importer: ModelWorker) -> list[str]:
    if not recipe.needs_gpus_assigned:
        return []
    gpus: list[str] = check_loaded(await importer.ask(Call(visible_gpus, ())), "Looking for GPUs")
    return gpus if len(gpus) > 1 else []


async def _all(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """Like gather, but the first failure cancels the rest, and is raised once they have ended."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
