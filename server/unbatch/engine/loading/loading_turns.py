"""A reload's loads take turns. One that is late goes on beside the rest, as it may never end."""

import asyncio
import logging
from collections.abc import Collection, Coroutine
from typing import Any

log = logging.getLogger("unbatch")

_LEAST_TURN_S = 5.0
_TURN_PER_LONGEST_LOAD = 2


class LoadingTurns:
    def __init__(self, longest_load_s: float) -> None:
        self.late: set[asyncio.Task[None]] = set()
        self._turn_s = _LEAST_TURN_S + _TURN_PER_LONGEST_LOAD * longest_load_s

    async def take(self, load: Coroutine[Any, Any, None], addresses: Collection[str]) -> None:
        """Returns when the load has ended, or is late."""
        self.late.add(task := asyncio.create_task(load))
        await asyncio.wait([task], timeout=self._turn_s)
        if task.done():
            self._collect(task)
        else:
            names = ", ".join(sorted(addresses))
            log.warning(
                "Loading %s has taken %.0f s. The rest of the reload goes ahead.", names, self._turn_s
            )

    async def wait_for_a_late_one(self) -> None:
        ended, _ = await asyncio.wait(self.late, return_when=asyncio.FIRST_COMPLETED)
        self._collect(ended.pop())

    async def cancel(self) -> None:
        for task in self.late:
            task.cancel()
        await asyncio.gather(*self.late, return_exceptions=True)

    def _collect(self, task: asyncio.Task[None]) -> None:
        self.late.remove(task)
        task.result()
