"""Durations in constant memory, to three significant digits."""

import math

from hdrh.histogram import HdrHistogram

from unbatch_client.load.results import Spread

LONGEST_MICROS = 86_400 * 10**6
CURVE_POINTS_PER_NINE = 10


class Distribution:
    def __init__(self) -> None:
        self._micros = HdrHistogram(1, LONGEST_MICROS, 3)
        self._total_ms = 0.0

    def add(self, duration_ms: float) -> None:
        if self._micros.record_value(round(duration_ms * 1000)):
            self._total_ms += duration_ms

    def spread(self) -> Spread:
        count = self._micros.get_total_count()
        if not count:
            return Spread()
        p50, p90, p95, p99, p999, p100 = self._percentiles_ms([50, 90, 95, 99, 99.9, 100])
        mean = round(self._total_ms / count, 3)
        return Spread(mean=mean, p50=p50, p90=p90, p95=p95, p99=p99, p999=p999, max=p100)

    def curve(self) -> list[tuple[float, float]]:
        """Pairs of a percentile and its milliseconds, as far into the tail as the count supports."""
        count = self._micros.get_total_count()
        if not count:
            return []
        steps = range(1, max(1, math.ceil(math.log10(count) * CURVE_POINTS_PER_NINE)) + 1)
        percentiles = [round(100 - 100 * 0.1 ** (step / CURVE_POINTS_PER_NINE), 9) for step in steps]
        return list(zip(percentiles, self._percentiles_ms(percentiles), strict=True))

    def _percentiles_ms(self, percentiles: list[float]) -> list[float]:
        micros = self._micros.get_percentile_to_value_dict(percentiles)
        return [micros[percentile] / 1000 for percentile in percentiles]
