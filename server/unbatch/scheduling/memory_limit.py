"""Keeps batches smaller for a time after one runs out of memory.

The limit is half the elements of the batch that failed, so long rows teach nothing about short ones.
It doubles at intervals until it is forgotten. Parameters can change how much memory an element
needs, so each set of them has its own limit.
"""

import math

from unbatch.models.request import Request

_DOUBLES_AFTER_S = 30.0
_MAX_DOUBLINGS = 10
_MAX_LIMITS = 256


class MemoryLimit:
    def __init__(self) -> None:
        self._limits: dict[int, tuple[int, float]] = {}  # elements, and when that limit was set

    def max_size(self, request: Request, now: float) -> float:
        """The most elements for a batch with this request's parameters."""
        if not self._limits or (name := _name_of(request)) not in self._limits:
            return math.inf
        size, set_at = self._limits[name]
        doublings = int((now - set_at) / _DOUBLES_AFTER_S)
        if doublings <= _MAX_DOUBLINGS:
            return size << doublings
        del self._limits[name]
        return math.inf

    def on_out_of_memory(self, request: Request, rows: int, size: int, now: float) -> None:
        """`request` is any of those in the batch."""
        lower_size = int(min(size // 2, self.max_size(request, now)))
        self._limits.pop(_name_of(request), None)
        if rows > 1:  # or else one row was to blame, not the batch's size, and it must not slow everyone
            self._limits[_name_of(request)] = lower_size, now
        if len(self._limits) > _MAX_LIMITS:
            del self._limits[next(iter(self._limits))]


def _name_of(request: Request) -> int:
    return hash(repr(request.parameters))
