"""What all of a server's connections share."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from unbatch.api.http.access import Access
from unbatch.api.http.budget import Budget
from unbatch.api.http.exchange import Exchange
from unbatch.api.http.framer import Framer
from unbatch.api.settings import ServerSettings

_WORTH_GATHERING = range(8, 64)  # exchanges


class Turn:
    """Gathers the requests that are read in one turn of the event loop, and hands them on together.

    Python that alternates with system calls finds the processor's caches cold, so every socket that is
    ready is read first. Those sockets were all ready when the turn began, so they share its time.

    More come while many are being read, and handling those apart costs more than reading on. But that
    merges looping callers into one group, and leaves a worker idle while the group is on its way back.
    So it reads on only while `handle` says that the models are quick, and never waits for anyone.
    """

    handle: Callable[[list[Exchange]], bool | None]

    def __init__(self) -> None:
        self.began_at = 0.0  # or 0 between turns
        self.exchanges: list[Exchange] = []
        self._may_read_on = False
        self._looked_at = 0  # how many there were when it last chose to read on
        self._loop = asyncio.get_running_loop()

    def begin(self) -> float:
        """Starts a turn unless one is under way, and returns its time."""
        if not self.began_at:
            self.began_at = time.monotonic()
            if not self._looked_at:
                self._loop.call_soon(self._end)
        return self.began_at

    def _end(self) -> None:
        self.began_at, count = 0.0, len(self.exchanges)
        if self._may_read_on and count > self._looked_at and count in _WORTH_GATHERING:
            self._looked_at = count
            self._loop.call_soon(self._end)
            return
        # A client may have gone already.
        exchanges = [exchange for exchange in self.exchanges if exchange.connection]
        self.exchanges, self._looked_at = [], 0
        if exchanges:
            self._may_read_on = bool(self.handle(exchanges))


class Site:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.scheme = "https" if settings.tls_cert else "http"
        self.access = Access(settings)
        self.budget = Budget(settings)
        self.turn = Turn()
        self.framer = Framer()
        self.is_draining = False
        self.refusals_by_status: Counter[int] = Counter()
        self.is_traced = False  # then no header may be skipped
        # Shows the access log and traces a request that is refused before it can reach `turn.handle`.
        self.observe: Callable[[Exchange], None] = lambda _: None
