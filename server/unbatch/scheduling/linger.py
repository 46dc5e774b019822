"""Decides whether a free worker should wait for the callers that it has just answered.

Callers in a loop come straight back. A worker that never waits leaves them split into two
groups that take turns, so each pays a batch's fixed cost twice. Waiting merges the groups, and
pays if the callers return in less than that fixed cost. Large inputs count against it, because the
other group's uploads would then keep the worker waiting too.

Whether they do can be seen without waiting: after every batch, count arrivals for a moment.
Random arrivals rarely reach the count, so they are not made to wait. A lone caller reaches it
by arriving, so it doesn't wait either.
"""

import math

_SHARE_OF_FIXED_COST = 0.75
_UPLOAD_BYTES_PER_S = 1e9
_MEMORY = 0.85
_RETURN_RATE_THAT_PAYS = 0.7


class Linger:
    def __init__(self) -> None:
        self._awaited = 0
        self._until = -math.inf
        self._return_rate = 0.5

    @property
    def until(self) -> float:
        """When to stop waiting. It is in the past if there is nothing worth waiting for."""
        return self._until if self._awaited and self.pays else -math.inf

    @property
    def pays(self) -> bool:
        return self._return_rate > _RETURN_RATE_THAT_PAYS

    def on_answered(self, callers: int, nbytes: int, now: float, fixed_cost_s: float) -> None:
        if self._awaited and now > self._until:
            self._score(returned=False)
        self._awaited += callers
        self._until = now + _SHARE_OF_FIXED_COST * (fixed_cost_s - nbytes / _UPLOAD_BYTES_PER_S)

    def on_arrivals(self, callers: int, now: float) -> None:
        if self._awaited:
            if now > self._until:
                self._score(returned=False)
            elif self._awaited <= callers:
                self._score(returned=True)
            else:
                self._awaited -= callers

    def _score(self, *, returned: bool) -> None:
        self._awaited = 0
        self._return_rate += (1 - _MEMORY) * (returned - self._return_rate)
