"""The models being served, and the orders that change them: load, reload, unload and stop."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from unbatch.engine.loading.catalog import CONFIGURATION, Catalog, summary
from unbatch.engine.loading.fleet import Served as Served
from unbatch.engine.loading.loader import Loader
from unbatch.engine.loading.orders import Orders
from unbatch.engine.loading.recovery import Recovery
from unbatch.engine.loading.reloading import Reloader
from unbatch.engine.loading.update import Update
from unbatch.engine.plans.folders import with_a_table_for_each_version
from unbatch.engine.plans.plan import Plan
from unbatch.engine.plans.versions import is_address_of, split_address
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
        self._loader = Loader(self.fleet, self.is_unloaded, Recovery().reload)
        self._reloader = Reloader(self, self._loader)
        self._read_plan: Callable[[], Plan] = Plan
        self._orders = Orders()

    async def load(self, plan: Plan) -> None:
        """The first load. If any model fails, none is left running."""
        self._read_plan = lambda: with_a_table_for_each_version(
            plan.read_again() if plan.read_again else plan
        )
        update = Update(self._loader, with_a_table_for_each_version(plan))
        try:
            with self._reloader.watching(update):
                await update.all_at_once()
        except BaseException:
            await asyncio.shield(self.stop())
            raise
        self.has_started = True

    def reload(self) -> asyncio.Task[None]:
        """Reads the plan again, and follows it. Earlier orders are cancelled, so a hang can be corrected."""
        self._orders.cancel()
        return self._orders.add(self._reload_all)

    async def load_model(self, name: str) -> None:
        """Loads or reloads one of the plan's models, with all its versions."""
        await self._outcome_of(partial(self._reload_one, name))

    async def unload_model(self, name: str) -> None:
        """Takes a model out of service until `load_model`. Its accepted requests finish."""
        await self._outcome_of(partial(self._unload, name))

    async def drain(self) -> None:
        await self._orders.close()
        await self.fleet.drain()

    async def stop(self) -> None:
        await self._orders.close()
        await self.fleet.stop()

    async def _outcome_of(self, work: Callable[[], Awaitable[None]]) -> None:
        """Waits for an order. It goes on if its caller leaves, as a load may outlast a client's patience."""
        if not self.has_started:
            raise Unavailable("The server is still loading its models.")
        await asyncio.wait([order := self._orders.add(work)])
        if order.cancelled() or self._orders.is_closed:
            raise Unavailable("A reload, another order for this model or a shutdown came meanwhile.")
        order.result()

    async def _reload_all(self) -> None:
        log.info("Reloading.")
        with self._as_a_reload():
            await self._reloader.reload(
                self._read_plan(), lambda address: not self.is_unloaded(address), self._orders.on_stall
            )

    async def _reload_one(self, name: str) -> None:
        with self._as_a_reload():
            plan = self._read_plan()
            self.unloaded -= self._addresses_of(name, plan)
            await self._orders.take_over(name)
            log.info("Reloading %s.", name)
            await self._reloader.reload(plan, partial(is_address_of, name), self._orders.on_stall)
        for address, failure in self.failures.items():
            if address == CONFIGURATION or is_address_of(name, address):
                raise InvalidArgument(f"Can't load {name!r}. {summary(failure)}")
        self.find(name)  # raises if the configuration has it no longer

    async def _unload(self, name: str) -> None:
        own = self._addresses_of(name, Plan())
        await self._orders.take_over(name)
        self.unloaded |= own
        self.failures = {address: text for address, text in self.failures.items() if address not in own}
        self._loader.remove(own)
        log.info("Unloaded %s.", name)

    @contextmanager
    def _as_a_reload(self) -> Iterator[None]:
        try:
            yield
        except UnbatchError:  # a caller's name was refused, and nothing was tried
            raise
        except Exception as error:
            self._reloader.on_failure([CONFIGURATION], error)
        self.last_reload = ReloadResult(time.time(), self.failures)

    def _addresses_of(self, name: str, plan: Plan) -> set[str]:
        """A configured model's addresses. Any other name is refused, so that no caller can name a file."""
        served = [address for address, origin in self._loader.origins.items() if origin.recipe.is_served]
        placed = [address for address, table in plan.tables.items() if table.target]
        known = {*served, *placed, *self.failures, *self.unloaded} - {CONFIGURATION}
        if split_address(name)[1] and split_address(name)[0] in self.models:
            raise InvalidArgument("A model is loaded and unloaded whole. Leave the version out.")
        return {address for address in known if is_address_of(name, address)} or self.refuse(name)
