"""One pass that brings the loaded models into line with a plan, and leaves alone those that already are.

What a target holds is known only once a worker has imported it, so the plan is resolved again after
each import. Whatever is then due is started beside what it replaces, and switched to. A pipeline and
its steps go as one group, as they may have changed to match. Any other model or version goes alone.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from unbatch.engine.loading.fleet import Served, all_or_none
from unbatch.engine.loading.loader import Loader, Origin, Target
from unbatch.engine.loading.loading_turns import LoadingTurns
from unbatch.engine.plans.places import step_addresses
from unbatch.engine.plans.plan import Plan
from unbatch.engine.plans.versions import is_address_of, split_address
from unbatch.models.errors import LoadError
from unbatch.models.settings import ModelSettings
from unbatch.models.targets import split_target
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.threads import threads_per_worker

_WAIT_FOR_IMPORTS_S = 1  # so that threads are shared out among workers that are counted, and not guessed
_WAIT_FOR_MEMORY_S = 5  # for what was replaced to end, before the next model is loaded


class Update:
    def __init__(
        self,
        loader: Loader,
        plan: Plan,
        outdated: Collection[Served] = (),
        concerns: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """`outdated` models start again regardless. Only addresses that it `concerns` are looked at."""
        self.plan = plan
        self._concerns = concerns
        self._left: set[str] = set()  # the names of models that it has left to later updates
        self.on_progress: Callable[[], None] = lambda: None
        self.on_stall: Callable[[], None] = lambda: None  # all that is left has outlasted its turn
        self.wanted: dict[str, Origin] = {}  # by address, as far as the targets have been imported
        self.started: list[str] = []
        self._loader, self._fleet = loader, loader.fleet
        self._outdated = outdated
        self._imports = loader.still_valid(plan, doubted={model.target for model in outdated})
        self._importers: dict[Target, ModelWorker] = {}  # each may go on to serve one of its target's models
        self._starting: set[str] = set()
        self._failed: set[str] = set()
        self._retired_before = set(self._fleet.retiring)
        self._linked = self._fleet.linked_to(filter(concerns, loader.origins))
        self.to_import = [
            target
            for target in plan.all_targets
            if target not in self._imports and any(map(self._covers, self._expected_in(target)))
        ]

    def concerns(self, address: str) -> bool:
        return self._concerns(address) and split_address(address)[0] not in self._left

    def leave(self, name: str) -> bool:
        """Leaves a model, and those joined to it, to a later update. False if it is busy with one of them."""
        linked = self._fleet.linked_to(each for each in self._fleet.loaded if is_address_of(name, each))
        names = {name, *(split_address(address)[0] for address in linked)}
        if any(split_address(address)[0] in names for address in self.pending()):
            return False
        self._left |= names
        self._linked -= linked
        return True

    def pending(self) -> list[str]:
        """The addresses that are being loaded, or are waiting their turn."""
        expected = [address for target in self.to_import for address in self._expected_in(target)]
        due = [address for address in [*self.wanted, *expected] if self._is_due(address)]
        return [address for address in due if self._covers(address) and address not in self._failed]

    def awaits_import(self, address: str) -> bool:
        table, model = self.plan.tables.get(address), self._fleet.loaded.get(address)
        target = (table and table.target) or (model and model.target)
        return target in self.plan.all_targets and target not in self._imports

    async def all_at_once(self) -> None:
        """Each model is served as soon as it is ready. The first failure ends it all."""

        async def start_all_due(after: set[str] | None = None) -> None:
            if after:
                await self._start(after)
            await all_or_none(map(start_all_due, self._claim_due()))

        async def follow(importing: asyncio.Task[None]) -> None:
            await importing
            await asyncio.wait(imports, timeout=_WAIT_FOR_IMPORTS_S)
            self._resolve()
            await start_all_due()

        imports = [asyncio.create_task(self._import(target)) for target in self.to_import]
        try:
            await all_or_none([*imports, *map(follow, imports)])
        finally:
            await self._stop_importers(list(self._importers))

    async def one_at_a_time(self, on_failure: Callable[[list[str], Exception], None]) -> None:
        """So that memory needs to hold only one model twice. A failure is told, with its addresses."""

        async def try_to_import(target: Target) -> None:
            try:
                await self._import(target)
                self._resolve()
            except Exception as error:
                self._imports.pop(target, None)
                self._loader.forget(target)
                expected = list(filter(self._covers, self._expected_in(target)))
                self._fail(list(filter(self._is_due, expected)) or expected, error, on_failure)

        async def try_to_start(group: set[str]) -> None:
            try:
                await self._start(group)
            except Exception as error:
                self._fail([address for address in self.wanted if address in group], error, on_failure)

        async def start_each_due() -> None:
            for group in self._claim_due():
                await self._wait_for_memory()
                await turns.take(try_to_start(group), group)
            await self._stop_importers(list(self._importers))

        turns = LoadingTurns(self._loader.longest_load_s)
        try:
            self._resolve()
            await start_each_due()
            # One that hung last time goes last, so that the others needn't wait for it again.
            for target in sorted(self.to_import, key=self._loader.tried_at.__getitem__):
                await self._wait_for_memory()
                await turns.take(try_to_import(target), self._expected_in(target))
                await start_each_due()
            while turns.late:
                self.on_stall()
                await turns.wait_for_a_late_one()
                await start_each_due()
        finally:
            await turns.cancel()
            await self._stop_importers(list(self._importers))
        if blocked := [address for address in self.pending() if address in self.wanted]:
            self._fail(blocked, LoadError("A pipeline joins it to a model that failed."), on_failure)

    def _fail(
        self, addresses: list[str], error: Exception, on_failure: Callable[[list[str], Exception], None]
    ) -> None:
        self._failed.update(addresses)
        on_failure(addresses, error)

    async def _import(self, target: Target) -> None:
        threads = threads_per_worker(sum(map(self._expected_workers, self.plan.all_targets)))
        try:
            self._imports[target], self._importers[target] = await self._loader.load_target(
                target, self.plan, threads
            )
        finally:
            self.to_import.remove(target)

    def _resolve(self) -> None:
        other_workers = sum(map(self._expected_workers, set(self.plan.all_targets) - self._imports.keys()))
        self.wanted = self._loader.resolve(self.plan, self._imports, other_workers)
        for address, origin in self.wanted.items():
            if self._covers(address) and not self._is_due(address):
                self._loader.origins[address] = origin
        self.on_progress()

    def _covers(self, address: str) -> bool:
        return self.concerns(address) or address in self._linked

    def _is_due(self, address: str) -> bool:
        model, origin = self._fleet.loaded.get(address), self.wanted.get(address)
        if not model or model in self._outdated:
            return True
        return origin is not None and not self._loader.is_made_from(model, origin)

    def _claim_due(self) -> Iterator[set[str]]:
        """Each group that has something to start, and nothing to wait for."""
        for address in list(self.wanted):
            if self._covers(address) and self._is_due(address):
                coming = [origin.recipe.signature for origin in self.wanted.values()]
                group = self._fleet.linked_to([address], coming)
                if not (group & (self._starting | self._failed) or any(map(self.awaits_import, group))):
                    self._starting |= group
                    yield group

    async def _start(self, group: set[str]) -> None:
        members = {address: origin for address, origin in self.wanted.items() if address in group}
        due = set(filter(self._is_due, members))
        # A pipeline is only wiring, and is made again around any new step.
        due |= {
            address for address, origin in members.items() if due & {*step_addresses(origin.recipe.signature)}
        }
        origins = {address: origin for address, origin in members.items() if address in due}
        try:
            loaded = await self._loader.start(origins, self._importers)
        finally:
            self._starting -= group
        if not any(map(self.concerns, group)):  # any more
            for address in origins:
                self._fleet.retire(loaded[address])
            return
        self._loader.origins |= origins
        self._fleet.switch_to(self._in_order(loaded))
        self.started += origins
        self.on_progress()

    def _in_order(self, loaded: dict[str, Served]) -> dict[str, Served]:
        """That of the plan, and not that in which they happened to load."""
        ranks = {target: at for at, target in enumerate(self.plan.all_targets)}
        models = {address: loaded[address] for address in [*self.wanted, *loaded] if address in loaded}
        return dict(sorted(models.items(), key=lambda item: ranks.get(item[1].target, len(ranks))))

    async def _wait_for_memory(self) -> None:
        retiring = self._fleet.retiring
        if ending := [retiring[model] for model in retiring.keys() - self._retired_before]:
            self._retired_before = set(retiring)
            await asyncio.wait(ending, timeout=_WAIT_FOR_MEMORY_S)

    async def _stop_importers(self, targets: Collection[Target]) -> None:
        spare = [self._importers.pop(target) for target in targets if target in self._importers]
        # Shielded, as being cancelled now would leave processes behind.
        await asyncio.shield(asyncio.gather(*(worker.stop() for worker in spare)))

    def _expected_in(self, target: Target) -> list[str]:
        """The addresses that a target is known to hold, or else a guess from its name."""
        known = [address for address, table in self.plan.tables.items() if table.target == target]
        if target in self.plan.targets or not known:
            known += self._loader.addresses_from(target)
        place, attribute = split_target(target if isinstance(target, str) else "model")
        return list(dict.fromkeys(known)) or [attribute.lower() or Path(place).stem]

    def _expected_workers(self, target: Target) -> int:
        default = ModelSettings.check(self.plan.settings, "Settings").workers
        loaded = self._fleet.loaded
        return sum(
            loaded[each].settings.workers if each in loaded else default for each in self._expected_in(target)
        )
