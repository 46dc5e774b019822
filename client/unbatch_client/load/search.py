"""The search for the highest rate that keeps a percentile within the deadline."""

from unbatch_client.load.results import MaxRate, Run

FIRST_RATE = 100.0
LOWEST_RATE = 1.0
GROWTH = 4
PRECISION = 1.05


class RateSearch:
    """Multiplies the rate until one passes and one fails, then closes in between them."""

    def __init__(self, percentile: float) -> None:
        self._percentile = percentile
        self._passed: float | None = None
        self._failed: float | None = None
        self._generator_failed = False

    def allowed_misses(self, requests: float) -> float:
        return requests * (100 - self._percentile) / 100

    def next_rate(self) -> float | None:
        passed, failed = self._passed, self._failed
        if failed is None:
            return FIRST_RATE if passed is None else passed * GROWTH
        if passed is None:
            return _rounded(max(failed / GROWTH, LOWEST_RATE)) if failed > LOWEST_RATE else None
        return _rounded((passed * failed) ** 0.5) if failed > passed * PRECISION else None

    def record(self, run: Run) -> None:
        # An error counts as a miss, or a server could pass by refusing quickly.
        if round(run.on_time_fraction * 100, 9) >= self._percentile:
            self._passed = run.load.rate
        else:
            self._failed = run.load.rate
            self._generator_failed = run.generator_limit is not None

    def result(self) -> MaxRate:
        is_lower_bound = self._generator_failed or self.next_rate() is not None
        return MaxRate(percentile=self._percentile, rate=self._passed, is_lower_bound=is_lower_bound)


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")
