"""Decides whether a worker stays awake for its next command.

Waking from sleep can take longer than a small batch, so a worker that polls answers a lone caller sooner.
But polling wastes processor time when commands are far apart, and it delays them when other programs need
the core. Both show as a poll that runs out of time. So a worker polls only while it is in credit: a poll
that ends in time adds what it saved, and one that doesn't takes away the time that it lasted.
"""

import os
import time
from collections.abc import Callable

POLL_S = 0.0003
_SAVED_S = 0.00005  # about what waking takes
_MOST_CREDIT_S = 0.005  # and debt, as a poll may have lasted long because the process was suspended
_SHARE_FOR_TRYING = 0.005  # of all time. It is added to the credit, so that polling can start again.


class Polling:
    def __init__(self, has_arrived: Callable[[], object], now: Callable[[], float] = time.monotonic) -> None:
        self._has_arrived = has_arrived
        self._now = now
        self._credit_s = 0.0
        self._credited_at = now()

    def poll(self) -> None:
        """Returns when a command has arrived, or it is better to wait for one asleep."""
        now = began_at = self._now()
        credit_s = min(self._credit_s + (now - self._credited_at) * _SHARE_FOR_TRYING, _MOST_CREDIT_S)
        if credit_s > 0:
            while now - began_at < POLL_S and not self._has_arrived():
                os.sched_yield()
                now = self._now()
            credit_s += _SAVED_S if now - began_at < POLL_S else began_at - now
        self._credit_s, self._credited_at = max(credit_s, -_MOST_CREDIT_S), now
