"""The models being served, and the orders that change them: load, reload, unload and stop."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from weakref import WeakSet

from unbatch.engine.catalog import CONFIGURATION, Catalog, summary
from unbatch.engine.fleet import Served as Served
from unbatch.engine.folders import with_a_table_for_each_version
from unbatch.engine.loading import Loader
from unbatch.engine.plan import Plan
from unbatch.engine.recovery import Recovery
from unbatch.engine.update import Update
from unbatch.engine.versions import is_address_of, split_address
from unbatch.models.errors import LoadError
from unbatch_client.errors import InvalidArgument, Unavailable, UnbatchError

log = logging.getLogger("unbatch")


@dataclass(frozen=True)
class ReloadResult:
    ended_at: float  # in seconds since 1970
    failures: dict[str, str]  # by address


class Repository(Catalog):
    def __init__(self) -> None:
        super().__init__()
        self.last_reload: ReloadResult | None = None
        self._loader = Loader(self.fleet, self._is_unloaded, Recovery().reload)
        self._read_plan: Callable[[], Plan] = Plan
        self._outdated: WeakSet[Served] = WeakSet()  # to start again, though no change in them was seen
        self._orders: set[asyncio.Task[None]] = set()
        self._one_order_at_a_time = asyncio.Lock()
        self._is_closed = False

    async def load(self, plan: Plan) -> None:
        """The first load. If any model fails, none is left running."""
        self._read_plan = plan.read_again or (lambda: plan)
        update = self._watched(Update(self._loader, with_a_table_for_each_version(plan)))
        try:
            await update.all_at_once()
        except BaseException:
            await asyncio.shield(self.stop())
            raise
        self.list_loading, self.has_started = list, True

    def reload(self) -> asyncio.Task[None]:
        """Reads the plan again, and follows it. Earlier orders are cancelled, so a hang can be corrected."""
        for order in self._orders:
            order.cancel()
        return self._order(self._reload)

    async def load_model(self, name: str) -> None:
        """Loads or reloads one of the plan's models, with all its versions."""
        await self._outcome_of(partial(self._reload, name))
        for address, failure in self.failures.items():
            if address == CONFIGURATION or is_address_of(name, address):
                raise InvalidArgument(f"Can't load {name!r}. {summary(failure)}")

    async def unload_model(self, name: str) -> None:
        """Its accepted requests finish. It stays out until `load_model`, even through a reload."""
        await self._outcome_of(partial(self._unload, name))

    async def drain(self) -> None:
        await self._close()
        await self.fleet.drain()

    async def stop(self) -> None:
        await self._close()
        await self.fleet.stop()

    def _order(self, work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        async def in_turn() -> None:
            async with self._one_order_at_a_time:
                if not self._is_closed:
                    await work()

        order = asyncio.create_task(in_turn())
        self._orders.add(order)
        order.add_done_callback(self._orders.discard)
        return order

    async def _outcome_of(self, work: Callable[[], Awaitable[None]]) -> None:
        """The work goes on if its caller leaves, as a load may outlast a client's patience."""
        if not self.has_started:
            raise Unavailable("The server is still loading its models.")
        await asyncio.wait([order := self._order(work)])
        if order.cancelled() or self._is_closed:
            raise Unavailable("The server began to reload or to shut down meanwhile.")
        order.result()

    async def _close(self) -> None:
        self._is_closed = True
        for order in self._orders:
            order.cancel()
        await asyncio.gather(*self._orders, return_exceptions=True)

    async def _unload(self, name: str) -> None:
        own = self._addresses_of(name, Plan())
        self.unloaded |= own
        self.failures = {address: text for address, text in self.failures.items() if address not in own}
        self.fleet.remove(own)
        log.info("Unloaded %s.", name)

    async def _reload(self, name: str = "") -> None:
        """Of one model, or of all."""

        def concerns(address: str) -> bool:
            return is_address_of(name, address) if name else not self._is_unloaded(address)

        earlier = {address for address in self.failures if address == CONFIGURATION or concerns(address)}
        try:
            plan = with_a_table_for_each_version(self._read_plan())
            if name:
                self._addresses_of(name, plan)
                self.unloaded = {address for address in self.unloaded if not concerns(address)}
            log.info("Reloading %s.", name) if name else log.info("Reloading.")
            update = await self._plan_update(plan, concerns, has_failed=bool(earlier))
            self.failures = {
                address: text for address, text in self.failures.items() if address not in earlier
            }
            await self._watched(update).one_at_a_time(self._on_failure)
            self._remove_unwanted(update)
            if update.started or not any(map(concerns, self.failures)):
                log.info(
                    "Reloaded %s.", ", ".join(update.started) or "the configuration, and restarted nothing"
                )
        except UnbatchError:  # the name was refused
            raise
        except Exception as error:
            self._on_failure([CONFIGURATION], error)
        finally:
            self.list_loading = list
        self.last_reload = ReloadResult(time.time(), dict(self.failures))

    async def _plan_update(self, plan: Plan, concerns: Callable[[str], bool], *, has_failed: bool) -> Update:
        """It restarts what has changed. If nothing has, there must be a change that we can't see."""
        models = [self.loaded[each] for each in self.fleet.linked_to(filter(concerns, self.loaded))]
        for model in self.fleet.caches.keys() & models:
            self.fleet.caches[model].clear()
        changed = await self._loader.changed_on_disk(models)
        update = Update(self._loader, plan, {*changed, *self._outdated}, concerns)
        is_same_plan = all(self._loader.origins[model.signature.address].plan == plan for model in models)
        if has_failed or update.pending() or not is_same_plan:
            return update
        self._outdated.update(models)
        return Update(self._loader, plan, set(self._outdated), concerns)

    def _watched(self, update: Update) -> Update:
        update.on_progress = partial(self._follow_shares, update, update.plan.traffic())
        self.list_loading = update.pending
        return update

    def _follow_shares(self, update: Update, traffic: dict[str, dict[str, float]]) -> None:
        """A model's shares wait until each version that they name is loaded as its table now says."""
        unversioned = {name: {name: 1.0} for name in update.wanted if name in self.models}
        tables, origins = update.plan.tables, self._loader.origins
        for name, shares in (unversioned | traffic).items():
            if update.concerns(name) and all(
                each in self.loaded and origins[each].plan.tables.get(each) == tables.get(each)
                for each in shares
            ):
                self.direct_traffic(name, shares)

    def _remove_unwanted(self, update: Update) -> None:
        """A version that still has traffic stays, since what should take its place has failed."""
        wanted = {*update.wanted, *filter(update.awaits_import, [*self.loaded, *update.plan.tables])}
        wanted -= {
            each for each, model in self.loaded.items() if model.signature.is_versioned
        } - update.plan.tables.keys()
        names = {split_address(address)[0] for address in wanted}
        wanted |= {address for name in names for address in self.traffic_of(name)}
        unwanted = {
            each for each, model in self.loaded.items() if model.is_served and update.concerns(each)
        } - wanted
        if unwanted:
            self.fleet.remove(unwanted)
            log.info("Removed %s.", ", ".join(sorted(unwanted)))
        for address in self._loader.origins.keys() - self.loaded.keys() - self.unloaded:
            del self._loader.origins[address]

    def _on_failure(self, addresses: list[str], error: Exception) -> None:
        self.failures = self.failures | dict.fromkeys(addresses, str(error))
        log.error(
            "The reload failed for %s, and what was serving still is. %s",
            ", ".join(addresses),
            error,
            exc_info=not isinstance(error, LoadError | OSError),
        )

    def _addresses_of(self, name: str, plan: Plan) -> set[str]:
        """Raises NotFound for any but a configured model's name, so that no caller can name a file."""
        served = [address for address, origin in self._loader.origins.items() if origin.recipe.is_served]
        placed = [address for address, table in plan.tables.items() if table.target]
        known = {*served, *placed, *self.failures, *self.unloaded} - {CONFIGURATION}
        if split_address(name)[1] and split_address(name)[0] in self.models:
            raise InvalidArgument("A model is loaded and unloaded whole. Leave the version out.")
        return {address for address in known if is_address_of(name, address)} or self.refuse(name)

    def _is_unloaded(self, address: str) -> bool:
        return any(split_address(each)[0] == split_address(address)[0] for each in self.unloaded)
