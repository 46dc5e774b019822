"""The models that are running: those in service, and those that are finishing their last requests."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from unbatch.engine.cache.response_cache import ResponseCache
from unbatch.engine.pipelines.served import ServedPipeline
from unbatch.engine.plans.places import step_addresses
from unbatch.engine.served import ServedModel
from unbatch.engine.stats import Stats
from unbatch.models.signature import Signature

Result = TypeVar("Result")
Served: TypeAlias = ServedModel | ServedPipeline


class Fleet:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.loaded: dict[str, Served] = {}  # by address. It is replaced, and never changed.
        self.stats: defaultdict[str, Stats] = defaultdict(Stats)
        self.caches: dict[Served, ResponseCache] = {}
        self.retiring: dict[Served, asyncio.Task[None]] = {}
        self._on_change = on_change

    def switch_to(self, loaded: Mapping[str, Served]) -> None:
        """Puts these in service, less any step that nothing uses, and retires the rest."""
        steps = {step for model in loaded.values() for step in step_addresses(model.signature)}
        replaced = self.loaded
        self.loaded = {
            address: model for address, model in loaded.items() if model.is_served or address in steps
        }
        for model in {*replaced.values(), *loaded.values()} - {*self.loaded.values()}:
            self.retire(model)
        self._on_change()

    def remove(self, addresses: Collection[str]) -> None:
        """One that is a step too stays loaded, out of sight, for as long as a pipeline needs it."""
        kept = {}
        for address, model in self.loaded.items():
            if address in addresses and isinstance(model, ServedModel):
                model.is_served = False
            if address not in addresses or isinstance(model, ServedModel):
                kept[address] = model
        self.switch_to(kept)

    def retire(self, model: Served) -> None:
        async def finish() -> None:
            await self._drain(model)
            await self._stop(model)
            del self.retiring[model]

        self.retiring[model] = asyncio.create_task(finish())

    def hand_over(self, model: ServedModel) -> None:
        """Moves the requests of a replaced model, which has no worker left, to its successor."""
        for pipeline in self.pipelines_with(model):
            pipeline.hand_over(self.loaded.get(pipeline.signature.address))
        successor = self.loaded.get(model.signature.address)
        model.hand_over(successor if isinstance(successor, ServedModel) else None)

    def linked_to(self, addresses: Iterable[str], coming: Sequence[Signature] = ()) -> set[str]:
        """These, and all that pipelines join them to, however indirectly. `coming` are yet to be loaded."""
        linked = set(addresses)
        signatures = [*(model.signature for model in self.loaded.values()), *coming]
        groups = [{signature.address, *step_addresses(signature)} for signature in signatures]
        while added := {address for group in groups if group & linked for address in group} - linked:
            linked |= added
        return linked

    def pipelines_with(self, model: Served) -> list[ServedPipeline]:
        everything = [*self.loaded.values(), *self.retiring]
        return [each for each in everything if isinstance(each, ServedPipeline) and model in each.steps]

    async def drain(self) -> None:
        await self._for_every_model(self._drain)

    async def stop(self) -> None:
        await self._for_every_model(self._stop)
        await all_or_none(list(self.retiring.values()))

    async def _stop(self, model: Served) -> None:
        await model.stop()
        if cache := self.caches.pop(model, None):
            cache.close()

    async def _drain(self, model: Served) -> None:
        """A step stays open until its pipelines have nothing more to send it."""
        for pipeline in self.pipelines_with(model):
            await pipeline.drain()
        await model.drain()

    async def _for_every_model(self, action: Callable[[Served], Awaitable[None]]) -> None:
        """Including any that is loaded meanwhile in place of another."""
        done: set[Served] = set()
        while models := {*self.loaded.values(), *self.retiring} - done:
            await all_or_none(map(action, models))
            done |= models


async def all_or_none(work: Iterable[Awaitable[Result]]) -> list[Result]:
    """Like gather, but the first failure cancels the rest, and is raised once they have ended."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise
