"""How long a batch may run before its worker is taken to have hung."""

_FIRST_BATCH_S = 300.0  # it may compile kernels or fill caches
_LEAST_S = 20.0
_TIMES_THE_SLOWEST = 20


class HangLimit:
    def __init__(self, max_compute_micros: int | None) -> None:
        self._stated_s = max_compute_micros / 1e6 if max_compute_micros else 0.0
        self._slowest_s = 0.0

    def observe(self, duration_s: float) -> None:
        if duration_s > self._slowest_s:
            self._slowest_s = duration_s

    def limit_s(self, *, is_workers_first: bool, has_crashed_before: bool) -> float:
        if self._stated_s:
            return self._stated_s
        # A request that hung one worker is the first batch of the next, and must not hold it for minutes.
        # The slowest batch seen includes a first batch, so it allows for a slow start.
        may_start_slowly = is_workers_first and not (has_crashed_before and self._slowest_s)
        return max(_FIRST_BATCH_S if may_start_slowly else _LEAST_S, _TIMES_THE_SLOWEST * self._slowest_s)

    def lenient_s(self) -> float:
        """For batches that the server makes up. It is never shorter than `limit_s`."""
        limit_s = self.limit_s(is_workers_first=not self._slowest_s, has_crashed_before=False)
        return max(limit_s, _TIMES_THE_SLOWEST * self._slowest_s or _FIRST_BATCH_S)
