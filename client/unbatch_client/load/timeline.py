"""How a run went from moment to moment."""

import numpy as np

from unbatch_client.load.results import Moment


class Timeline:
    """The recorder adds to the open slice; `close_slice` turns that into a Moment."""

    def __init__(self) -> None:
        self.moments: list[Moment] = []
        self.latencies_ms: list[float] = []
        self.answers = 0
        self.errors = 0
        self.slice_start_s = 0.0

    def close_slice(self, end_s: float) -> None:
        width_s = end_s - self.slice_start_s
        ordered_ms = np.sort(self.latencies_ms)

        def percentile_ms(fraction: float) -> float | None:
            return round(float(ordered_ms[int(len(ordered_ms) * fraction)]), 3) if len(ordered_ms) else None

        self.moments.append(
            Moment(
                end_s=round(end_s, 3),
                requests_per_second=round(self.answers / width_s, 1),
                errors_per_second=round(self.errors / width_s, 1),
                p50_ms=percentile_ms(0.5),
                p99_ms=percentile_ms(0.99),
            )
        )
        self.latencies_ms, self.answers, self.errors, self.slice_start_s = [], 0, 0, end_s
