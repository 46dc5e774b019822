"""The time that one call may take, retries included."""

import math
import time
from typing import Self

from unbatch_client.errors import DeadlineExceeded

# A call that states no deadline gets the server's own. This limit is for a server that has vanished.
LONGEST_WAIT_S = 600
PROBE_TIMEOUT_MICROS = 10_000_000
# A map that is under way has found its server and has work to lose, so it waits out a restart.
MAP_OUTAGE_S = 60
READY_TIMEOUT_MICROS = 60_000_000
CONNECT_TIMEOUT_S = 10


class Deadline:
    def __init__(
        self,
        timeout_micros: float | None,
        *,
        default_s: float = LONGEST_WAIT_S,
        outage_s: float = 0,
    ) -> None:
        """Without `timeout_micros`, the call may take `default_s`, and waits out an outage of `outage_s`."""
        if timeout_micros is not None and not 0 < timeout_micros < math.inf:
            raise ValueError(f"timeout_micros is {timeout_micros}. Give a positive number, or None.")
        self.is_stated = timeout_micros is not None
        self._allowed_s = default_s if timeout_micros is None else timeout_micros / 1e6
        now = time.monotonic()
        self.at = now + self._allowed_s  # on the monotonic clock
        self._waits_until = self.at if self.is_stated else now + outage_s

    @classmethod
    def for_metadata(cls, timeout_micros: float | None) -> Self:
        return cls(timeout_micros, default_s=PROBE_TIMEOUT_MICROS / 1e6)

    @classmethod
    def within_map(cls, timeout_micros: float | None) -> Self:
        return cls(timeout_micros, outage_s=MAP_OUTAGE_S)

    def waits_for_server(self) -> bool:
        """Whether to go on trying a server that is busy or can't be reached."""
        return time.monotonic() < self._waits_until

    def remaining_s(self) -> float:
        return self.at - time.monotonic()

    def exceeded(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"No answer came within {self._allowed_s * 1000:g} ms.")


def connect_timeout_s(give_up_at: float) -> float:
    """How long to wait for a connection. It is never zero, which to a socket means not to block."""
    return min(max(give_up_at - time.monotonic(), 1e-6), CONNECT_TIMEOUT_S)
