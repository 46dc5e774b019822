"""Reloads, loads and unloads run one at a time, except that one which has stalled holds up no other."""

import asyncio
from collections.abc import Awaitable, Callable

from unbatch.engine.loading.update import Update


class Orders:
    def __init__(self) -> None:
        self.is_closed = False
        self._open: set[asyncio.Task[None]] = set()
        self._stalled: dict[asyncio.Task[None], Update] = {}
        self._turn = asyncio.Lock()

    def add(self, work: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        async def in_turn() -> None:
            await self._turn.acquire()
            try:
                if not self.is_closed:
                    await work()
            finally:
                if not self._stalled.pop(order, None):
                    self._turn.release()

        self._open.add(order := asyncio.create_task(in_turn()))
        order.add_done_callback(self._open.discard)
        return order

    def on_stall(self, update: Update) -> None:
        """The calling order gives up its turn, and goes on with its late loads."""
        if (order := asyncio.current_task()) and order not in self._stalled:
            self._stalled[order] = update
            self._turn.release()

    async def take_over(self, name: str) -> None:
        """Stalled orders leave this model alone from now on. One that is still loading it is cancelled."""
        if busy := [order for order, update in self._stalled.items() if not update.leave(name)]:
            for order in busy:
                order.cancel()
            await asyncio.wait(busy)

    def cancel(self) -> None:
        for order in self._open:
            order.cancel()

    async def close(self) -> None:
        self.is_closed = True
        self.cancel()
        await asyncio.gather(*self._open, return_exceptions=True)
