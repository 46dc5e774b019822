"""Learns what a batch costs: a fixed time, plus a time for each element of its padded size.

The line is fitted by least squares over recent batches, each weighted by 1 / duration². That
fits relative errors, so small batches count as much as large ones, and it makes one slow batch
count for almost nothing. Several surprises in a row, all slow or all fast, mean a lasting change,
and the fit starts afresh.
"""

import math

# A batch that takes less costs the server more than the model, so fewer and larger ones are better.
QUICK_BATCH_S = 0.0007

_MEMORY = 0.95  # of the fit, per batch
_ERROR_MEMORY = 0.8
_SURPRISE_RATIO = 1.3
_SURPRISES_FOR_A_CHANGE = 3
_LEAST_COST_S = 20e-6
_REPLY_TIME_S = 0.002
_UNTRUSTED_ERROR = 0.5  # so large that nothing is refused until predictions prove good
_LONG_BATCH_S = 2.0
_WORK_PER_OVERHEAD = 10  # past this, a larger batch gains under a tenth in throughput
_GROWTH = 4


class CostModel:
    def __init__(self) -> None:
        self.fixed_s = 0.0
        self.per_element_s = 0.0
        self._relative_error = _UNTRUSTED_ERROR
        self._smallest_size = math.inf
        self._largest_size = 0.0
        self._surprises = 0  # in a row: positive if slow, negative if fast
        # Weighted moments of size (x) and duration (y).
        self._weight = self._mean_x = self._mean_y = self._variance = self._covariance = 0.0

    def as_guess(self) -> "CostModel":
        """A start for another kind of request. It can size a batch, but gets nobody refused."""
        guess = type(self)()
        guess.fixed_s, guess.per_element_s = self.fixed_s, self.per_element_s
        guess._largest_size = self._largest_size
        return guess

    def expected_s(self, size: float) -> float:
        return self.fixed_s + self.per_element_s * size

    def at_best_s(self, size: float) -> float:
        """For refusing a request because of its own batches. It errs low."""
        return self._proven_s(size) * max(0.0, 0.95 - 2 * self._relative_error)

    def on_average_s(self, size: float) -> float:
        """For refusing a request because of the many batches ahead of it, whose errors cancel out."""
        return self._proven_s(size) * min(1.0, 4 * (_UNTRUSTED_ERROR - self._relative_error))

    def at_worst_s(self, size: float) -> float:
        """For choosing requests. It errs high, and leaves time for the reply to reach its caller."""
        return self.expected_s(size) * (1.15 + 2 * self._relative_error) + _REPLY_TIME_S

    @property
    def overhead_elements(self) -> float:
        """How many elements cost as much as starting one more batch."""
        return max(self.fixed_s, _LEAST_COST_S) / self.per_element_s if self.per_element_s else math.inf

    @property
    def largest_useful_size(self) -> float:
        """A larger batch would keep everyone waiting for seconds, and gain next to no throughput."""
        if not self.per_element_s:
            return math.inf
        return max(_LONG_BATCH_S - self.fixed_s, _WORK_PER_OVERHEAD * self.fixed_s) / self.per_element_s

    @property
    def largest_safe_size(self) -> float:
        """Untried sizes are approached in steps, since what looks like a fixed cost may not be one."""
        if not (largest := self._largest_size):
            return math.inf
        return largest * max(_GROWTH, _LONG_BATCH_S / self.expected_s(largest))

    def observe(self, size: float, duration_s: float) -> None:
        duration_s = max(duration_s, _LEAST_COST_S)
        if self._weight:
            ratio = duration_s / self.expected_s(size)
            self._relative_error += (1 - _ERROR_MEMORY) * (min(abs(ratio - 1), 0.5) - self._relative_error)
            direction = (ratio > _SURPRISE_RATIO) - (ratio < 1 / _SURPRISE_RATIO)
            self._surprises = direction + (self._surprises if self._surprises * direction > 0 else 0)
            if abs(self._surprises) == _SURPRISES_FOR_A_CHANGE:
                self._surprises = 0
                self._weight = 0
                self.per_element_s *= ratio
        if size > self._largest_size:
            self._largest_size = size
        if size < self._smallest_size:
            self._smallest_size = size
        self._fit(size, duration_s)

    def _proven_s(self, size: float) -> float:
        """Outside the sizes seen, it assumes the least that the cost could be."""
        if size >= self._smallest_size:
            return self.expected_s(min(size, self._largest_size))
        return self.expected_s(self._smallest_size) * size / self._smallest_size if self._weight else 0.0

    def _fit(self, x: float, y: float) -> None:
        weight = 1 / (y * y)
        self._weight = self._weight * _MEMORY + weight
        share = weight / self._weight
        dx, dy = x - self._mean_x, y - self._mean_y
        self._mean_x += share * dx
        self._mean_y += share * dy
        self._variance = (1 - share) * (self._variance + share * dx * dx)
        self._covariance = (1 - share) * (self._covariance + share * dx * dy)
        # While sizes barely vary they say nothing of the slope, and it keeps its last value.
        inertia = (0.05 * self._mean_x) ** 2
        slope = (self._covariance + inertia * self.per_element_s) / (self._variance + inertia)
        self.per_element_s = min(max(slope, 0.0), self._mean_y / self._mean_x)
        self.fixed_s = self._mean_y - self.per_element_s * self._mean_x
