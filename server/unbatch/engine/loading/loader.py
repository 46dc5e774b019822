"""Imports targets and starts models, and remembers what each was made from."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from unbatch.core.timing import Clock
from unbatch.engine.loading.caching import add_cache, check_cacheable
from unbatch.engine.loading.fleet import Fleet, Served, all_or_none
from unbatch.engine.pipelines.served import ServedPipeline
from unbatch.engine.plans.folders import explain_folder, is_folder_target
from unbatch.engine.plans.places import step_addresses
from unbatch.engine.plans.plan import Plan
from unbatch.engine.served import ServedModel
from unbatch.engine.served_kinds import kind_for
from unbatch.models.targets import read_source, split_target
from unbatch.models.wiring import PipelineSignature
from unbatch.workers.gpus import visible_gpus
from unbatch.workers.messages import Call, Description
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.recipe import Recipe, check_loaded, import_target

Target: TypeAlias = str | bytes


class TargetState(NamedTuple):
    """What can be seen of a target without importing it."""

    source: bytes | None
    real_path: str  # which changes when a deployment moves a link

    @classmethod
    def of(cls, target: Target) -> "TargetState":
        real_path = os.path.realpath(split_target(target)[0]) if isinstance(target, str) else ""
        return cls(read_source(target), real_path)


class Imported(NamedTuple):
    """What a target held when a worker imported it."""

    state: TargetState
    init: Mapping[str, Any]
    models: list[Description]


class Origin(NamedTuple):
    """What a model is made from."""

    plan: Plan
    recipe: Recipe
    state: TargetState


class Loader:
    def __init__(
        self,
        fleet: Fleet,
        is_unloaded: Callable[[str], bool],
        reload_changed: Callable[["Loader", ServedModel, str], Awaitable[None]],
    ) -> None:
        self.fleet = fleet
        self.origins: dict[str, Origin] = {}  # by address, of those that are loaded or were unloaded
        self.tried_at: defaultdict[Target, float] = defaultdict(float)
        self.longest_load_s = 0.0  # of any import or start that has succeeded
        self._imports: dict[Target, Imported] = {}
        self._is_unloaded = is_unloaded
        self._reload_changed = partial(reload_changed, self)

    def still_valid(self, plan: Plan, doubted: Collection[Target]) -> dict[Target, Imported]:
        """The earlier imports that needn't be repeated for this plan."""
        return {
            target: known
            for target in plan.all_targets
            if (known := self._imports.get(target))
            and target not in doubted
            and (known.state, known.init) == (TargetState.of(target), plan.init_for(target))
        }

    def forget(self, target: Target) -> None:
        self._imports.pop(target, None)

    def remove(self, addresses: Collection[str]) -> None:
        for address in self.origins.keys() & addresses:
            self.forget(self.origins[address].recipe.target)  # as nothing may be left to notice it change
        self.fleet.remove(addresses)

    def addresses_from(self, target: Target) -> list[str]:
        """Those that callers could name."""
        recipes = {address: origin.recipe for address, origin in self.origins.items()}
        return [
            address for address, recipe in recipes.items() if recipe.target == target and recipe.is_served
        ]

    def is_made_from(self, model: Served, origin: Origin) -> bool:
        """Thread counts are left out, or adding one model would restart the rest."""
        own = self.origins[model.signature.address]
        return (own.state, model.is_served) == (origin.state, origin.recipe.is_served) and all(
            getattr(own.recipe, part) == getattr(origin.recipe, part)
            for part in ("target", "position", "init", "settings")
        )

    async def changed_on_disk(self, models: Sequence[Served]) -> list[Served]:
        """Those whose target, modules or files are no longer as they were loaded."""
        states = {model: self.origins[model.signature.address].state for model in models}

        def has_changed(model: Served) -> bool:
            return states[model] != TargetState.of(model.target) or (
                isinstance(model, ServedModel) and model.workers.version.has_changed_on_disk()
            )

        return await asyncio.to_thread(lambda: list(filter(has_changed, models)))

    async def load_target(self, target: Target, plan: Plan, threads: int) -> tuple[Imported, ModelWorker]:
        """The worker that imported it is the caller's to stop, or to go on and serve with."""
        if isinstance(target, str) and is_folder_target(target):
            raise explain_folder(target)
        self.tried_at[target] = began_at = time.monotonic()
        state, init = TargetState.of(target), plan.init_for(target)
        worker, models = await import_target(target, state.source, init, threads)
        self._imports[target] = imported = Imported(state, init, models)
        self._note_load(began_at)
        return imported, worker

    def resolve(
        self, plan: Plan, imports: Mapping[Target, Imported], other_workers: int
    ) -> dict[str, Origin]:
        """What the plan makes of these imports, by address."""
        recipes = plan.resolve({target: each.models for target, each in imports.items()}, other_workers)
        recipes = [
            replace(each, is_served=False) if self._is_unloaded(each.signature.address) else each
            for each in recipes
        ]
        steps = {step for recipe in recipes if recipe.is_served for step in step_addresses(recipe.signature)}
        return {
            recipe.signature.address: Origin(plan, recipe, imports[recipe.target].state)
            for recipe in recipes
            if recipe.is_served or recipe.signature.address in steps
        }

    async def start(
        self, origins: Mapping[str, Origin], importers: dict[Target, ModelWorker]
    ) -> dict[str, Served]:
        """Starts these, taking any importers that it can use. Returns all that should then be in service."""
        models: dict[str, ServedModel] = {}
        taken: list[ModelWorker] = []
        began_at = time.monotonic()

        async def start_model(address: str, origin: Origin) -> None:
            recipe = replace(origin.recipe, source=origin.state.source)
            importer = importers.pop(recipe.target, None)
            if recipe.needs_gpus_assigned and not importer:  # the model's file may choose which are visible
                importer, _ = await import_target(recipe.target, recipe.source, recipe.init, recipe.threads)
            if importer:
                taken.append(importer)
                recipe = replace(recipe, gpus=await _gpus_to_share_out(recipe, importer))
                if recipe.gpus or importer.threads != recipe.threads:
                    await importer.stop()
                    importer = None
            kind = kind_for(recipe.signature)
            models[address] = kind(recipe, self.fleet.stats[address], self._reload_changed)
            await models[address].start(importer)

        try:
            await all_or_none(
                start_model(address, origin)
                for address, origin in origins.items()
                if not step_addresses(origin.recipe.signature)
            )
            cached = [address for address, origin in origins.items() if origin.recipe.settings.cache_bytes]
            for address in cached:
                for code in step_addresses(origins[address].recipe.signature) or [address]:
                    await check_cacheable(address, models.get(code) or self.fleet.loaded[code])
            loaded = self._with(models, origins)
            self.fleet.caches |= {loaded[address]: add_cache(loaded[address]) for address in cached}
            self._note_load(began_at)
            return loaded
        except BaseException:
            for origin in origins.values():
                self.forget(origin.recipe.target)
            # Shielded, as being cancelled now would leave processes behind.
            stopping = [model.stop() for model in models.values()] + [worker.stop() for worker in taken]
            await asyncio.shield(asyncio.gather(*stopping))
            raise

    def _note_load(self, began_at: float) -> None:
        self.longest_load_s = max(self.longest_load_s, time.monotonic() - began_at)

    def _with(self, models: Mapping[str, ServedModel], origins: Mapping[str, Origin]) -> dict[str, Served]:
        """What is loaded, with these in place, less any other pipeline whose step they replace."""
        loaded: dict[str, Served] = {
            address: model
            for address, model in {**self.fleet.loaded, **models}.items()
            if not models.keys() & step_addresses(model.signature)
        }
        for address, (_, recipe, _) in origins.items():
            if isinstance(signature := recipe.signature, PipelineSignature):
                steps = {
                    model.signature.name: model
                    for model in map(loaded.get, step_addresses(signature))
                    if isinstance(model, ServedModel)
                }
                stats = self.fleet.stats[address]
                loaded[address] = ServedPipeline(
                    recipe.target, signature, recipe.settings, stats, steps, Clock()
                )
        return loaded


async def _gpus_to_share_out(recipe: Recipe, importer: ModelWorker) -> list[str]:
    if not recipe.needs_gpus_assigned:
        return []
    gpus: list[str] = check_loaded(await importer.ask(Call(visible_gpus, ())), "Looking for GPUs")
    return gpus if len(gpus) > 1 else []
