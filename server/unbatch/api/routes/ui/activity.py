"""What a model did in the last few seconds: the difference between two readings of its running totals."""

import operator
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec

from unbatch.engine.served import Status
from unbatch.engine.stats import Stats

_PERCENTILES = (50, 90, 99)
_SHED_STATUSES = (503, 504)


class Totals(NamedTuple):
    answered: float
    failed: float
    shed: float
    latency_s: float
    queue_s: float
    batches: float
    batch_rows: float
    compute_s: float
    elements: float
    padding_elements: float
    busy_s: float


class Reading(NamedTuple):
    at: float
    totals: Totals
    latency_counts: list[int]
    latency_bounds_s: Sequence[float]
    queued_rows: int


class Activity(msgspec.Struct, frozen=True):
    answered_per_s: float = 0.0
    failed_per_s: float = 0.0  # callers who hung up included
    shed_per_s: float = 0.0  # the failures that are for lack of room or time
    latency_ms: dict[str, float] = {}  # by percentile; empty if nothing was answered
    in_flight: float = 0.0  # requests, on average
    waiting_share: float = 0.0  # of latency, before the first batch
    batch_rows: float | None = None  # the mean
    batch_s: float = 0.0
    padding_share: float = 0.0
    busy_workers: float = 0.0
    queued_rows: int = 0


def read(stats: Stats, status: Status, now: float) -> Reading:
    replies, latency = stats.replies_by_status, stats.latency_s
    answered = replies.get(200, 0)
    totals = Totals(
        answered=answered,
        failed=sum(replies.values()) - answered + stats.hang_ups,
        shed=sum(replies.get(code, 0) for code in _SHED_STATUSES),
        latency_s=latency.total,
        queue_s=stats.queue_s.total,
        batches=sum(stats.batch_rows.counts),
        batch_rows=stats.batch_rows.total,
        compute_s=stats.compute_s.total,
        elements=stats.elements,
        padding_elements=stats.padding_elements,
        busy_s=status.busy_s,
    )
    return Reading(now, totals, latency.part_counts.copy(), latency.part_bounds, status.queued_rows)


def between(first: Reading, last: Reading) -> Activity:
    elapsed_s = last.at - first.at
    # The busy time dips when a reload hides the old workers' batches.
    gained = Totals(*(max(0, end - start) for start, end in zip(first.totals, last.totals, strict=True)))
    counts = list(map(operator.sub, last.latency_counts, first.latency_counts)) if gained.answered else []
    return Activity(
        answered_per_s=gained.answered / elapsed_s,
        failed_per_s=gained.failed / elapsed_s,
        shed_per_s=gained.shed / elapsed_s,
        latency_ms=_percentiles_ms(counts, last.latency_bounds_s) if any(counts) else {},
        in_flight=gained.latency_s / elapsed_s,
        waiting_share=gained.queue_s / (gained.latency_s or 1),
        batch_rows=gained.batch_rows / gained.batches if gained.batches else None,
        batch_s=gained.compute_s / (gained.batches or 1),
        padding_share=gained.padding_elements / (gained.elements or 1),
        busy_workers=gained.busy_s / elapsed_s,
        queued_rows=last.queued_rows,
    )


def overhead_share(stats: Stats, activity: Activity) -> float:
    """The part of a batch's time that doesn't grow with its rows. Larger batches can save no more.

    It compares the batches of now with the smallest that have run, and is 1 if they are too alike to tell.
    """
    fewest_rows, rows = min(stats.batches_by_rows, default=0), activity.batch_rows or 0
    if not fewest_rows or rows < 2 * fewest_rows or not activity.batch_s:
        return 1.0
    smallest_s = stats.compute_s_by_rows[fewest_rows] / stats.batches_by_rows[fewest_rows]
    row_s = (activity.batch_s - smallest_s) / (rows - fewest_rows)
    return 1 - rows * row_s / activity.batch_s


def _percentiles_ms(counts: list[int], bounds_s: Sequence[float]) -> dict[str, float]:
    """Each is the upper bound of its bucket, or the last bound for what lies above them all."""
    so_far = list(accumulate(counts))
    places = {f"p{each}": bisect_left(so_far, so_far[-1] * each / 100) for each in _PERCENTILES}
    return {name: 1e3 * bounds_s[min(at, len(bounds_s) - 1)] for name, at in places.items()}
