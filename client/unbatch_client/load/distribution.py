"""Durations in bounded memory, to three significant digits."""

import math
from collections import defaultdict

import numpy as np

from unbatch_client.load.results import Spread

SIGNIFICANT_BITS = 11  # so a bucket is at most a thousandth as wide as its durations
CURVE_POINTS_PER_NINE = 10


class Distribution:
    def __init__(self) -> None:
        self._counts = defaultdict[int, int](int)  # by the longest microseconds of each bucket
        self._total_ms = 0.0

    def add(self, duration_ms: float) -> None:
        micros = round(duration_ms * 1000)
        if micros >= 0:
            low_bits = (1 << (micros >> SIGNIFICANT_BITS).bit_length()) - 1
            self._counts[micros | low_bits] += 1
            self._total_ms += duration_ms

    def spread(self) -> Spread:
        count = sum(self._counts.values())
        if not count:
            return Spread()
        p50, p90, p95, p99, p999, p100 = self._percentiles_ms([50, 90, 95, 99, 99.9, 100])
        mean = round(self._total_ms / count, 3)
        return Spread(mean=mean, p50=p50, p90=p90, p95=p95, p99=p99, p999=p999, max=p100)

    def curve(self) -> list[tuple[float, float]]:
        """Pairs of a percentile and its milliseconds, as far into the tail as the count supports."""
        count = sum(self._counts.values())
        if not count:
            return []
        steps = range(1, max(1, math.ceil(math.log10(count) * CURVE_POINTS_PER_NINE)) + 1)
        percentiles = [round(100 - 100 * 0.1 ** (step / CURVE_POINTS_PER_NINE), 9) for step in steps]
        return list(zip(percentiles, self._percentiles_ms(percentiles), strict=True))

    def _percentiles_ms(self, percentiles: list[float]) -> list[float]:
        micros, counts = zip(*sorted(self._counts.items()), strict=True)
        running = np.cumsum(counts)
        ranks = [max(1, round(percentile / 100 * running[-1])) for percentile in percentiles]
        return [micros[at] / 1000 for at in np.searchsorted(running, ranks)]
