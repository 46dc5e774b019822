"""Learns how long callers who state no deadline wait before they hang up.

Under overload, serving the oldest first serves exactly those who are about to leave. Once the
oldest are at risk, the newest go first instead. This only reorders: a request that outlives
the guess has shown its patience, and goes before them all.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator

from unbatch.scheduling.job import Job

_SAMPLES = 128
_MARGIN = 1.25
_REMEMBERED_S = 5.0


class Patience:
    def __init__(self) -> None:
        self._waits_s: deque[float] = deque(maxlen=_SAMPLES)
        self._forget_at = -math.inf

    def on_hang_up(self, waited_s: float, now: float) -> None:
        if now > self._forget_at:
            self._waits_s.clear()
        self._waits_s.append(waited_s)
        self._forget_at = now + _REMEMBERED_S

    def is_known(self, now: float) -> bool:
        return now <= self._forget_at

    def order(self, oldest_first: OrderedDict[int, Job], now: float, serving_s: float) -> Iterable[Job]:
        """Call it only while patience is known."""
        waits_s = sorted(self._waits_s)
        outliers = len(waits_s) // 20
        at_risk_from_s = waits_s[outliers] / _MARGIN - serving_s
        at_risk_until_s = waits_s[-1 - outliers] * _MARGIN
        return _skip_to_newest(oldest_first, now - at_risk_until_s, now - at_risk_from_s)


def _skip_to_newest(oldest_first: OrderedDict[int, Job], start: float, end: float) -> Iterator[Job]:
    """Oldest first until a request that arrived between `start` and `end`, then newest first."""
    for oldest in oldest_first.values():
        if start <= oldest.request.arrived_at <= end:
            for newest in reversed(oldest_first.values()):
                yield newest
                if newest is oldest:
                    return
        yield oldest
