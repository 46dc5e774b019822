"""What all of a server's connections share."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from unbatch.api.http.access import Access
from unbatch.api.http.budget import Budget
from unbatch.api.http.exchange import SMALL_BYTES, Exchange
from unbatch.api.http.framer import Framer
from unbatch.api.settings import ServerSettings

_WORTH_GATHERING = range(8, 64)  # exchanges
_LEAST_EMPTY_PASSES = 3
_LONGEST_TURN_S = 0.002  # a pass is slow when the loop has other work

# Takes a turn's exchanges. If their models are all quick, it returns how many callers those last answered.
Handle: TypeAlias = Callable[[list[Exchange]], int | None]


class Turn:
    """Gathers the requests that are read in one turn of the event loop, and hands them on together.

    Python that alternates with system calls finds the processor's caches cold, so every socket that is
    ready is read first. Those sockets were all ready when the turn began, so they share its time.

    Handling two groups costs more than a quick model does, so for such models it reads on: while many are
    still coming, or fewer have come than were last answered. It allows about one empty pass of the loop for
    each request that it holds, which is a tenth of what a request costs. A slower model gains from two
    groups, as one is computed while the other is on its way back, and so do large uploads.
    """

    handle: Handle

    def __init__(self) -> None:
        self.began_at = 0.0  # or 0 between turns
        self.exchanges: list[Exchange] = []
        self._expected = 0  # none unless the models are quick
        self._looked_at = 0  # how many there were when it last chose to read on
        self._first_began_at = 0.0  # before it chose to read on
        self._empty_passes = 0
        self._loop = asyncio.get_running_loop()

    def begin(self) -> float:
        """Starts a turn unless one is under way, and returns its time."""
        if not self.began_at:
            self.began_at = time.monotonic()
            if not self._looked_at:
                self._first_began_at = self.began_at
                self._loop.call_soon(self._end)
        return self.began_at

    def _end(self) -> None:
        self.began_at, count = 0.0, len(self.exchanges)
        if self._expected and self._should_read_on(count):
            self._looked_at = count
            self._loop.call_soon(self._end)
            return
        # A client may have gone already.
        exchanges = [exchange for exchange in self.exchanges if exchange.connection]
        self.exchanges, self._looked_at, self._empty_passes = [], 0, 0
        if exchanges:
            self._expected = self.handle(exchanges) or 0

    def _should_read_on(self, count: int) -> bool:
        are_missing = 0 < count < self._expected and len(self.exchanges[-1].body) < SMALL_BYTES
        if count > self._looked_at:
            is_worth_it = are_missing or count in _WORTH_GATHERING
        else:
            self._empty_passes += 1
            is_worth_it = are_missing and self._empty_passes < _LEAST_EMPTY_PASSES + count
        return is_worth_it and time.monotonic() < self._first_began_at + _LONGEST_TURN_S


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
