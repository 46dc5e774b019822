"""A model's running totals, in plain numbers because they are updated for every request."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

_SECONDS = (*(step / 10**power for power in range(4, -1, -1) for step in (1, 2.5, 5)), 10.0, 30.0, 60.0)
_ROWS = tuple(2**power for power in range(11))


class Histogram:
    def __init__(self, bounds: Sequence[float] = _SECONDS) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # not cumulative; the last is above every bound
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


@dataclass
class Stats:
    """It outlives reloads of its model."""

    # By request, recorded by the API. The histograms count successes.
    replies_by_status: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    latency_s: Histogram = field(default_factory=Histogram)
    queue_s: Histogram = field(default_factory=Histogram)
    request_compute_s: float = 0.0
    hang_ups: int = 0

    # By successful batch, recorded by the engine.
    compute_s: Histogram = field(default_factory=Histogram)
    batch_rows: Histogram = field(default_factory=lambda: Histogram(_ROWS))
    elements: int = 0
    padding_elements: int = 0

    busy_s: float = 0.0  # summed over workers, failed batches included
    worker_restarts: int = 0

    def record_reply(self, status: int, latency_s: float, queue_s: float, compute_s: float) -> None:
        self.replies_by_status[status] += 1
        if status == 200:
            self.latency_s.observe(latency_s)
            self.queue_s.observe(queue_s)
            self.request_compute_s += compute_s
