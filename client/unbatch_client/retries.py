"""When a call tries again, and how long it pauses first."""

import random

from unbatch_client.deadline import Deadline
from unbatch_client.errors import ConnectionLost, Unavailable

BRIEF_RETRIES = 5  # about a second's worth, so that a wrong address is soon reported
# Retry-After is ignored. It counts whole seconds, and an overload often passes in milliseconds.
FIRST_PAUSE_S = 0.01
PAUSE_GROWTH = 3
LONGEST_PAUSE_S = 1.0


class Retries:
    """Counts the retries of one call. With no `limit`, the deadline says how long to go on."""

    def __init__(self, limit: int | None, deadline: Deadline, *, may_run_twice: bool = True) -> None:
        self.deadline = deadline
        self._limit = limit
        self._may_run_twice = may_run_twice
        self._count = 0
        self._longest_pause_s = FIRST_PAUSE_S
        self._loss: ConnectionLost | None = None

    def pause_s_after(self, error: Unavailable | ConnectionLost) -> float:
        """The pause before the next attempt. If there is to be none, this raises the call's error."""
        if isinstance(error, ConnectionLost):
            if not self._may_run_twice:
                raise error
            self._loss = error
        pause_s = random.uniform(self._longest_pause_s / 2, self._longest_pause_s)
        if self._are_used_up() or pause_s >= self.deadline.remaining_s():
            # Unavailable would promise that nothing was computed, which an earlier loss leaves in doubt.
            raise self._loss or error
        self._count += 1
        self._longest_pause_s = min(self._longest_pause_s * PAUSE_GROWTH, LONGEST_PAUSE_S)
        return pause_s

    def _are_used_up(self) -> bool:
        if self._limit is not None:
            return self._count >= self._limit
        return self._count >= BRIEF_RETRIES and not self.deadline.waits_for_server()
