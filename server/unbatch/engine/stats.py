"""A model's running totals, in plain numbers because they are updated for every request."""

import time
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from unbatch.engine.door import Timing
from unbatch_client.errors import UnbatchError

_SECONDS = (*(step / 10**power for power in range(4, -1, -1) for step in (1, 2.5, 5)), 10.0, 30.0, 60.0)
_ROWS = tuple(2**power for power in range(11))
_LATENCY_PARTS = 16  # a percentile read from these is within a tenth of the truth
_FAILURES_KEPT = 5  # of each status, so that a flood of refusals can't hide a model's one error


class Histogram:
    """Each bucket may be cut into equal `parts`, for finer percentiles than Prometheus is given."""

    def __init__(self, bounds: Sequence[float] = _SECONDS, parts: int = 1) -> None:
        self.bounds = bounds
        self.part_bounds = [
            high - (high - low) * parts_left / parts
            for low, high in pairwise((0, *bounds))
            for parts_left in reversed(range(parts))
        ]
        self.part_counts = [0] * (len(self.part_bounds) + 1)
        self.total = 0.0
        self._parts = parts

    @property
    def counts(self) -> list[int]:
        """By bucket, and not cumulative. The last is above every bound."""
        counts, parts = self.part_counts, self._parts
        return counts if parts == 1 else [sum(counts[at : at + parts]) for at in range(0, len(counts), parts)]

    def observe(self, value: float, count: int = 1) -> None:
        self.part_counts[bisect_left(self.part_bounds, value)] += count
        self.total += value * count


@dataclass
class Stats:
    """It outlives reloads of its model."""

    # By request. The histograms count successes.
    replies_by_status: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    latency_s: Histogram = field(default_factory=lambda: Histogram(parts=_LATENCY_PARTS))
    queue_s: Histogram = field(default_factory=Histogram)
    request_compute_s: float = 0.0
    hang_ups: int = 0
    last_success_at: float = 0.0  # in seconds since the epoch
    # The time and request id of the latest failures. Their messages may quote inputs, so none is kept.
    failures_by_status: defaultdict[int, deque[tuple[float, bytes]]] = field(
        default_factory=lambda: defaultdict(lambda: deque(maxlen=_FAILURES_KEPT))
    )

    # With a response cache. A request that shares another's computation is a hit.
    cache_hits: int = 0
    cache_misses: int = 0
    cached_bytes: int = 0

    # By successful batch.
    compute_s: Histogram = field(default_factory=Histogram)
    batch_rows: Histogram = field(default_factory=lambda: Histogram(_ROWS))
    batches_by_rows: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    compute_s_by_rows: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    elements: int = 0
    padding_elements: int = 0

    # By chunk, for a streaming model. Each of its steps counts as a batch.
    first_chunk_s: Histogram = field(default_factory=Histogram)
    chunk_gap_s: Histogram = field(default_factory=Histogram)

    busy_s: float = 0.0  # summed over workers, failed batches included
    checking_s: float = 0.0  # spent on watching for dependence, and not part of busy_s
    worker_restarts: int = 0

    def count_successes(self, count: int, latency_s: float, timing: Timing) -> None:
        """Counts requests that took the same time."""
        self.replies_by_status[200] += count
        self.latency_s.observe(latency_s, count)
        self.queue_s.observe(timing.queue_s, count)
        self.request_compute_s += timing.compute_s * count
        self.last_success_at = time.time()

    def count_error(self, error: UnbatchError, request_id: bytes = b"") -> None:
        self.replies_by_status[error.status] += 1
        self.failures_by_status[error.status].append((time.time(), request_id))

    def count_batches(self, rows: int, duration_s: float, count: int = 1) -> None:
        """Counts batches that each had so many rows, and took so long."""
        self.compute_s.observe(duration_s, count)
        self.batch_rows.observe(rows, count)
        self.batches_by_rows[rows] += count
        self.compute_s_by_rows[rows] += duration_s * count

    def count_elements(self, elements: int, padding_elements: int) -> None:
        self.elements += elements
        self.padding_elements += padding_elements

    def count_restart(self) -> None:
        self.worker_restarts += 1
