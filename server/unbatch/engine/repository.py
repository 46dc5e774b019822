"""The models being served: loading them, replacing them with a new version, and stopping them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias, TypeVar

from unbatch.core.timing import Clock
from unbatch.engine.pipeline import ServedPipeline
from unbatch.engine.places import Found
from unbatch.engine.plan import Plan
from unbatch.engine.served import ServedModel
from unbatch.engine.stats import Stats
from unbatch.models.errors import LoadError
from unbatch.models.settings import ModelSettings
from unbatch.models.targets import read_source
from unbatch.models.wiring import PipelineSignature, step_names, without_steps
from unbatch.workers.gpus import visible_gpus
from unbatch.workers.messages import Call
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.recipe import Recipe, check_loaded, describe, start_worker
from unbatch.workers.threads import threads_per_worker
from unbatch_client.errors import NotFound, Unavailable, brief

log = logging.getLogger("unbatch")

Result = TypeVar("Result")
Served: TypeAlias = ServedModel | ServedPipeline


class Repository:
    def __init__(self) -> None:
        # Both are empty until the first load ends. They are replaced, and never changed.
        self.models: dict[str, Served] = {}  # those that callers can name
        self.loaded: dict[str, Served] = {}  # those, and the steps that are not served themselves
        self._plan = Plan()
        self._found: Found = {}
        self._stats: defaultdict[str, Stats] = defaultdict(Stats)
        self._retiring: dict[Served, asyncio.Task[None]] = {}
        self._reload_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def is_ready(self) -> bool:
        return bool(self.models) and all(model.is_ready for model in self.models.values())

    @property
    def main_models(self) -> list[Served]:
        """Those served that are not steps of the others."""
        names = without_steps({name: model.signature for name, model in self.models.items()})
        return [self.models[name] for name in names]

    def find(self, name: str) -> Served:
        if model := self.models.get(name):
            return model
        if not self.models:
            raise Unavailable("The server is still loading its models.")
        raise NotFound(f"There is no model {brief(name)}. The server has {', '.join(self.models)}.")

    async def load(self, plan: Plan) -> None:
        """Loads the plan's models beside the current ones, then switches. A failure changes nothing."""
        loaded, self._found = await self._start(plan, known={})
        self._plan = plan
        self._switch_to(loaded)

    async def drain(self) -> None:
        await self._for_every_model(self._drain)

    async def stop(self) -> None:
        await self._for_every_model(lambda model: model.stop())
        await _all(list(self._retiring.values()))

    async def _start(
        self, plan: Plan, known: Found, only: Collection[str] | None = None
    ) -> tuple[dict[str, Served], Found]:
        """Starts the plan's models, or `only` some of them. Targets that are `known` aren't imported."""
        # What a target holds is known only once a worker imports it. That worker goes on to serve.
        workers = ModelSettings.check(plan.settings, "Settings").workers * len(plan.all_targets)
        sources = {target: read_source(target) for target in plan.all_targets if target not in known}
        importers: dict[str | bytes, ModelWorker] = {}
        models: dict[str, ServedModel] = {}
        try:
            for target in sources:
                importers[target] = start_worker(threads_per_worker(workers))
            described = await _all(
                describe(importers[target], target, source, plan.init_for(target))
                for target, source in sources.items()
            )
            found = {**known, **dict(zip(sources, described, strict=True))}
            recipes = plan.resolve(found) if only is None else self._among(plan.resolve(found), only)
            spare, imported = dict(importers), {}
            for name, recipe in {recipe.signature.name: recipe for recipe in recipes}.items():
                if not isinstance(recipe.signature, PipelineSignature):
                    target = recipe.target
                    gpus = await _gpus_to_share_out(recipe, importers[target])
                    recipe = replace(recipe, source=sources[target], gpus=gpus)
                    models[name] = ServedModel(recipe, self._stats[name], self._reload_changed)
                    suits = target in spare and spare[target].threads == recipe.threads and not gpus
                    imported[name] = spare.pop(target) if suits else None
            loaded = {recipe.signature.name: self._served(recipe, models) for recipe in recipes}
            starting = [model.start(imported[name]) for name, model in models.items()]
            await _all([*starting, *(worker.stop() for worker in spare.values())])
        except BaseException:
            # Shielded, as being cancelled now would leave processes behind.
            stopping = [model.stop() for model in models.values()]
            stopping += [worker.stop() for worker in importers.values()]
            await asyncio.shield(asyncio.gather(*stopping))
            raise
        return loaded, found

    def _among(self, recipes: list[Recipe], names: Collection[str]) -> list[Recipe]:
        """The recipes of these models, and of any steps that their pipelines have gained."""
        by_name = {recipe.signature.name: recipe for recipe in recipes}
        for name in names:
            if name in self.models and name not in by_name:
                raise LoadError(f"Model {name!r} is no longer in its target. Send SIGHUP to load what is.")
        kept = [name for name in names if name in by_name]
        gained = {step for name in kept for step in step_names(by_name[name].signature)} - self.loaded.keys()
        return [recipe for name, recipe in by_name.items() if name in kept or name in gained]

    def _served(self, recipe: Recipe, new_models: Mapping[str, ServedModel]) -> Served:
        name = recipe.signature.name
        if not isinstance(recipe.signature, PipelineSignature):
            return new_models[name]
        current = {key: model for key, model in self.loaded.items() if isinstance(model, ServedModel)}
        models = {**current, **new_models}
        return ServedPipeline(
            recipe.target, recipe.signature, recipe.settings, self._stats[name], models, Clock()
        )

    async def _reload_changed(self, model: ServedModel, change: str) -> None:
        """Replaces all of a model's workers, since a new one would not be like the rest.

        Its pipelines and their other steps are replaced with it, since they may have changed to match.
        """
        name = model.signature.name
        async with self._reload_locks[min(self._linked_to(model))]:  # several workers may have died at once
            if self.loaded.get(name) is model:
                log.warning("Reloading model %r, so that all its workers run one version. %s", name, change)
                linked = self._linked_to(model)
                targets = {self.loaded[each].target for each in linked}
                others = {target: each for target, each in self._found.items() if target not in targets}
                reloaded, _ = await self._start(self._plan, known=others, only=linked)
                if self.loaded.get(name) is model:
                    kept = {
                        key: each for key, each in self.loaded.items() if key in reloaded or key not in linked
                    }
                    self._switch_to(kept | reloaded)
                    log.info("Reloaded %s.", ", ".join(reloaded))
                else:  # `load` has finished meanwhile
                    for each in reloaded.values():
                        self._retire(each)
            elif model not in self._retiring:
                raise LoadError(f"Model {name!r} changed while it was being loaded. {change}")
        if not model.workers.ready_count:
            for pipeline in self._pipelines_with(model):
                pipeline.hand_over(self.loaded.get(pipeline.signature.name))
            successor = self.loaded.get(name)
            model.hand_over(successor if isinstance(successor, ServedModel) else None)

    def _linked_to(self, model: ServedModel) -> set[str]:
        """The names of the model and of all that pipelines join it to, however indirectly."""
        linked = {model.signature.name}
        groups = [{name, *step_names(each.signature)} for name, each in self.loaded.items()]
        while added := {name for group in groups if group & linked for name in group} - linked:
            linked |= added
        return linked

    def _pipelines_with(self, model: Served) -> list[ServedPipeline]:
        everything = [*self.loaded.values(), *self._retiring]
        return [each for each in everything if isinstance(each, ServedPipeline) and model in each.steps]

    def _switch_to(self, loaded: dict[str, Served]) -> None:
        replaced, self.loaded = self.loaded, loaded
        self.models = {name: model for name, model in loaded.items() if model.is_served}
        for name, model in replaced.items():
            if loaded.get(name) is not model:
                self._retire(model)

    def _retire(self, model: Served) -> None:
        async def finish() -> None:
            await self._drain(model)
            await model.stop()
            del self._retiring[model]

        self._retiring[model] = asyncio.create_task(finish())

    async def _drain(self, model: Served) -> None:
        """A step stays open until its pipelines have nothing more to send it."""
        for pipeline in self._pipelines_with(model):
            await pipeline.drain()
        await model.drain()

    async def _for_every_model(self, action: Callable[[Served], Awaitable[None]]) -> None:
        """Including any that is loaded meanwhile in place of another."""
        done: set[Served] = set()
        while models := {*self.loaded.values(), *self._retiring} - done:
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
