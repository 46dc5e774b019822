"""The time that one call may take, retries included."""

import math
import time

from unbatch_client.errors import DeadlineExceeded

# A call that states no deadline gets the server's. This only ends the wait for a server that is gone.
LONGEST_UNSTATED_WAIT_S = 600
PROBE_TIMEOUT_MICROS = 10_000_000
READY_TIMEOUT_MICROS = 60_000_000


class Deadline:
    def __init__(self, timeout_micros: float | None) -> None:
        if timeout_micros is not None and not 0 < timeout_micros < math.inf:
            raise ValueError(f"timeout_micros is {timeout_micros}. Give a positive number, or None.")
        self.is_stated = timeout_micros is not None
        self._allowed_s = LONGEST_UNSTATED_WAIT_S if timeout_micros is None else timeout_micros / 1e6
        self._at = time.monotonic() + self._allowed_s

    def remaining_s(self) -> float:
        return self._at - time.monotonic()

    def exceeded(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"No answer came within {self._allowed_s * 1000:g} ms.")
