"""How long a batch may run before its worker is taken to have hung."""

MAX_EXCUSED_S = 600.0  # the longest that a caller's deadline can keep an overdue batch alive

_LEAST_S = 20.0
_FIRST_BATCH_S = 300.0  # it may compile kernels or fill caches
_TIMES_THE_EXPECTED = 5
_TIMES_THE_SLOWEST = 20


def overdue_after_s(expected_s: float) -> float:
    """When a batch is well past its expected time."""
    return max(_LEAST_S, _TIMES_THE_EXPECTED * expected_s)


def first_batch_overdue_after_s(earlier_first_batch_s: float | None) -> float:
    """The same for a worker's first batch, given how long the model's very first one took."""
    return _FIRST_BATCH_S if earlier_first_batch_s is None else overdue_after_s(earlier_first_batch_s)


class HangLimit:
    """The limit for batches that the server makes up, which have no deadline and no expected time."""

    def __init__(self, max_compute_micros: int | None) -> None:
        self._least_s = max_compute_micros / 1e6 if max_compute_micros else _LEAST_S
        self._slowest_s = 0.0

    def observe(self, duration_s: float) -> None:
        if duration_s > self._slowest_s:
            self._slowest_s = duration_s

    def lenient_s(self) -> float:
        return max(self._least_s, _TIMES_THE_SLOWEST * self._slowest_s or _FIRST_BATCH_S)
