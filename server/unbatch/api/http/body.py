"""Collects a body that comes in more than one read, or is large, within the limits."""

import numpy as np

from unbatch.api.http.budget import Budget
from unbatch.api.http.exchange import SMALL_BYTES, Exchange
from unbatch_client.wire.codec import Buffer

_FIRST_CAPACITY_BYTES = 2**20  # more is set aside only for a client that has sent this much
_LARGEST_READ_BYTES = 2**20


class BodyBuffer:
    def __init__(self, exchange: Exchange, budget: Budget) -> None:
        self.nbytes = 0
        self._exchange = exchange
        self._budget = budget
        self.declared_bytes = int(exchange.headers.get(b"content-length", 0))  # none if it comes in chunks
        self._most_bytes = self.declared_bytes or budget.max_body_bytes
        self._buffer = np.empty(min(self._most_bytes, _FIRST_CAPACITY_BYTES), np.uint8).data

    def append(self, piece: bytes) -> None:
        start = self.nbytes
        self.count(len(piece))
        self._make_room(self.nbytes, filled=start)
        self._buffer[start : self.nbytes] = piece

    def space(self) -> memoryview | None:
        """Where the socket's next bytes belong, if they are sure to be this body's. Call `count` after."""
        if not self.declared_bytes:
            return None
        self._make_room(self.nbytes + 1, filled=self.nbytes)
        return self._buffer[self.nbytes : self.nbytes + _LARGEST_READ_BYTES]

    def count(self, nbytes: int) -> None:
        """Bytes are counted as they arrive, so that merely declaring a large body takes no room."""
        self.nbytes += nbytes
        if self.nbytes > self._budget.uncounted_body_bytes:
            self._budget.check_body(self.nbytes)
            self._budget.reserve(self._exchange, self.nbytes)

    def contents(self) -> Buffer:
        contents = self._buffer[: self.nbytes]
        return bytes(contents) if self.nbytes <= SMALL_BYTES else contents

    def _make_room(self, nbytes: int, filled: int) -> None:
        if nbytes > len(self._buffer):
            # Pages that are never written take no memory.
            earlier, self._buffer = self._buffer, np.empty(self._most_bytes, np.uint8).data
            self._buffer[:filled] = earlier[:filled]
