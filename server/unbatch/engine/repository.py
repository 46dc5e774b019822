"""The models being served: loading them, replacing them with a new version, and stopping them."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Iterable
from dataclasses import replace
from typing import TypeVar

from unbatch.engine.plan import Plan
from unbatch.engine.served import ServedModel
from unbatch.engine.stats import Stats
from unbatch.models.settings import ModelSettings
from unbatch.models.targets import read_source
from unbatch.workers.pool import describe
from unbatch.workers.process import WorkerProcess
from unbatch.workers.threads import threads_per_worker
from unbatch_client.errors import NotFound, Unavailable, brief

Result = TypeVar("Result")


class Repository:
    def __init__(self) -> None:
        self.models: dict[str, ServedModel] = {}  # empty until the first load ends
        self._stats: defaultdict[str, Stats] = defaultdict(Stats)
        self._retiring: dict[ServedModel, asyncio.Task[None]] = {}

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
        # What a target holds is known only once a worker imports it. That worker goes on to serve.
        workers = ModelSettings.check(plan.settings, "Settings").workers * len(plan.all_targets)
        sources = {target: read_source(target) for target in plan.all_targets}
        importers: dict[str | bytes, WorkerProcess] = {}
        loaded: dict[ServedModel, WorkerProcess | None] = {}
        try:
            for target in sources:
                importers[target] = WorkerProcess(threads_per_worker(workers))
            found = await _all(describe(importers[target], target, sources[target]) for target in sources)
            spare = dict(importers)
            for recipe, settings in plan.resolve(dict(zip(sources, found, strict=True))):
                recipe = replace(recipe, source=sources[recipe.target])
                model = ServedModel(recipe, settings, self._stats[recipe.signature.name])
                suits = recipe.target in spare and spare[recipe.target].threads == recipe.threads
                loaded[model] = spare.pop(recipe.target) if suits else None
            starting = [model.start(importer) for model, importer in loaded.items()]
            await _all([*starting, *(worker.stop() for worker in spare.values())])
        except BaseException:
            # Shielded, as being cancelled now would leave processes behind.
            stopping = [model.stop() for model in loaded] + [worker.stop() for worker in importers.values()]
            await asyncio.shield(asyncio.gather(*stopping))
            raise

        replaced, self.models = self.models, {model.signature.name: model for model in loaded}
        for model in replaced.values():
            self._retiring[model] = asyncio.create_task(self._retire(model))

    async def drain(self) -> None:
        await _all(model.drain() for model in (*self.models.values(), *self._retiring))

    async def stop(self) -> None:
        await _all(model.stop() for model in self.models.values())
        await _all(model.stop() for model in list(self._retiring))
        await _all(list(self._retiring.values()))

    async def _retire(self, model: ServedModel) -> None:
        await model.drain()
        await model.stop()
        del self._retiring[model]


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
