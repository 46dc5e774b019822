"""Learns what a batch costs: a fixed time, plus a time for each element of its padded size.

The line is fitted by least squares over recent batches, each weighted by 1 / duration². That
fits relative errors, so small batches count as much as large ones, and it makes one slow batch
count for almost nothing. Several surprises in a row, all slow or all fast, mean a lasting change,
and the fit starts afresh.
"""

import math

_MEMORY = 0.95  # of the fit, per batch
_ERROR_MEMORY = 0.8
_SURPRISE_RATIO = 1.3
_SURPRISES_FOR_A_CHANGE = 3
_LEAST_COST_S = 20e-6
_REPLY_TIME_S = 0.002


class CostModel:
    def __init__(self) -> None:
        self.fixed_s = 0.0
        self.per_element_s = 0.0
        self._relative_error = 0.5  # so large that nothing is refused until predictions prove good
        self._largest_size = 0
        self._surprises = 0  # in a row: positive if slow, negative if fast
        # Weighted moments of size (x) and duration (y).
        self._weight = self._mean_x = self._mean_y = self._variance = self._covariance = 0.0

    def expected_s(self, size: int) -> float:
        return self.fixed_s + self.per_element_s * size

    def at_best_s(self, size: int) -> float:
        """For refusing requests. It doesn't extrapolate, and errs low."""
        return self.expected_s(min(size, self._largest_size)) * max(0.0, 0.95 - 2 * self._relative_error)

    def at_worst_s(self, size: int) -> float:
        """For choosing requests. It errs high, and leaves time for the reply to reach its caller."""
        return self.expected_s(size) * (1.15 + 2 * self._relative_error) + _REPLY_TIME_S

    @property
    def overhead_elements(self) -> float:
        """How many elements cost as much as starting one more batch."""
        return max(self.fixed_s, _LEAST_COST_S) / self.per_element_s if self.per_element_s else math.inf

    def observe(self, size: int, duration_s: float) -> None:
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
        self._fit(size, duration_s)

    def _fit(self, x: int, y: float) -> None:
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
