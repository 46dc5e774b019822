"""The rules of a reload: what starts again, when new shares apply, and what is removed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from weakref import WeakSet

from unbatch.engine.loading.catalog import CONFIGURATION, Catalog
from unbatch.engine.loading.fleet import Served
from unbatch.engine.loading.loader import Loader
from unbatch.engine.loading.update import Update
from unbatch.engine.plans.plan import DEMO_TARGET, Plan
from unbatch.engine.plans.versions import split_address
from unbatch.models.errors import LoadError

log = logging.getLogger("unbatch")


class Reloader:
    def __init__(self, catalog: Catalog, loader: Loader) -> None:
        self._catalog, self._loader, self._fleet = catalog, loader, loader.fleet
        self._outdated: WeakSet[Served] = WeakSet()  # to start again, though no change in them was seen
        self._updates: list[Update] = []
        catalog.list_loading = lambda: [address for update in self._updates for address in update.pending()]

    async def reload(
        self, plan: Plan, concerns: Callable[[str], bool], on_stall: Callable[[Update], None]
    ) -> None:
        """Follows the plan for the addresses that it `concerns`. Their failures go to the catalog."""

        def finish_the_rest() -> None:
            self._remove_unwanted(update)
            on_stall(update)

        catalog = self._catalog
        if not plan.names_a_target and not self._loader.addresses_from(DEMO_TARGET):
            raise LoadError("The configuration names no model any more.")  # as when the file is being written
        others = {at: why for at, why in catalog.failures.items() if at != CONFIGURATION and not concerns(at)}
        update = await self._update_for(plan, concerns, has_failed=others != catalog.failures)
        catalog.failures = others
        update.on_stall = finish_the_rest
        with self.watching(update):
            await update.one_at_a_time(self.on_failure)
        self._remove_unwanted(update)
        if update.started or catalog.failures == others:
            log.info("Reloaded %s.", ", ".join(update.started) or "the configuration, and restarted nothing")

    @contextmanager
    def watching(self, update: Update) -> Iterator[None]:
        """Has the catalog show what an update is loading, and apply new shares as it goes."""
        update.on_progress = partial(self._follow_shares, update, update.plan.traffic())
        self._updates.append(update)
        try:
            yield
        finally:
            self._updates.remove(update)

    def on_failure(self, addresses: list[str], error: Exception) -> None:
        self._catalog.failures = self._catalog.failures | dict.fromkeys(addresses, str(error))
        log.error(
            "The reload failed for %s, which stays as it was. %s",
            " with ".join(addresses),
            error,
            exc_info=not isinstance(error, LoadError | OSError),
        )

    async def _update_for(self, plan: Plan, concerns: Callable[[str], bool], *, has_failed: bool) -> Update:
        """An update that restarts what has changed, or everything if no change can be seen."""
        fleet, loader = self._fleet, self._loader
        models = [fleet.loaded[each] for each in fleet.linked_to(filter(concerns, fleet.loaded))]
        for model in fleet.caches.keys() & models:
            fleet.caches[model].clear()
        changed = {*await loader.changed_on_disk(models), *self._outdated.intersection(models)}
        update = Update(loader, plan, changed, concerns)
        is_same_plan = all(loader.origins[model.signature.address].plan == plan for model in models)
        if has_failed or update.pending() or not is_same_plan:
            return update
        self._outdated.update(models)
        return Update(loader, plan, models, concerns)

    def _follow_shares(self, update: Update, traffic: dict[str, dict[str, float]]) -> None:
        """A model's shares wait until each version that they name is loaded as its table now says."""
        catalog = self._catalog

        def is_as_configured(address: str) -> bool:
            origin = self._loader.origins[address] if address in catalog.loaded else None
            return origin is not None and origin.plan.tables.get(address) == update.plan.tables.get(address)

        unversioned = {name: {name: 1.0} for name in update.wanted if name in catalog.models}
        for name, shares in (unversioned | traffic).items():
            if (
                update.concerns(name)
                and shares != catalog.traffic_of(name)
                and all(map(is_as_configured, shares))
            ):
                catalog.direct_traffic(name, shares)
                if catalog.has_started:
                    parts = (f"{100 * share:.3g}% to {address}" for address, share in shares.items())
                    log.info("Requests for %s now go %s.", name, " and ".join(parts))

    def _remove_unwanted(self, update: Update) -> None:
        catalog, tables = self._catalog, update.plan.tables
        served = {model.signature.address: model.signature for model in catalog.served}
        # A target that failed is taken to hold what it did. Versions are known from their tables.
        unsure = [address for address, signature in served.items() if not signature.is_versioned]
        wanted = {*update.wanted, *filter(update.awaits_import, [*tables, *unsure])}
        # A version that still has traffic stays, since what should take its place has failed.
        wanted |= {each for address in wanted for each in catalog.traffic_of(split_address(address)[0])}
        if unwanted := [address for address in served if update.concerns(address) and address not in wanted]:
            self._loader.remove(unwanted)
            log.info("Removed %s.", ", ".join(unwanted))
        for address in self._loader.origins.keys() - catalog.loaded.keys() - catalog.unloaded:
            del self._loader.origins[address]
