"""Keeps batches smaller for a time after one runs out of memory."""

import math

_DOUBLES_AFTER_S = 30.0


class MemoryLimit:
    """Half the batch that failed, doubling at intervals until it no longer matters."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows = self._rows = max_rows
        self._doubles_at = math.inf

    def max_rows(self, now: float) -> int:
        while now >= self._doubles_at:
            self._rows = min(2 * self._rows, self._max_rows)
            self._doubles_at += _DOUBLES_AFTER_S if self._rows < self._max_rows else math.inf
        return self._rows

    def on_out_of_memory(self, rows: int, now: float) -> None:
        if rows > 1:
            self._rows, self._doubles_at = min(self._rows, rows // 2), now + _DOUBLES_AFTER_S
        else:
            # One row was to blame, not the batch's size, and it must not slow everyone else.
            self._rows, self._doubles_at = self._max_rows, math.inf
