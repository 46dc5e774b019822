"""Shows a streaming model's real rows to its guard.

A chunk can't be held back, or compared with anything as it goes out. So now and then the latest rows are
tried afresh, alone and together.
"""

from collections import deque

from unbatch.batching.batch import Batch
from unbatch.checking.guard import Guard
from unbatch.checking.rows import with_parameters
from unbatch.checking.sampling import ENOUGH_ROWS
from unbatch.models.request import Request
from unbatch.models.signature import Signature

_STEPS_BETWEEN_CHECKS = 2500  # a check takes about 25


class StreamWatch:
    def __init__(self, signature: Signature, max_rows: int, guard: Guard) -> None:
        self._signature = signature
        self._guard = guard
        self._latest: deque[Request] = deque(maxlen=min(ENOUGH_ROWS, max_rows))
        self._steps = 0.0  # since the last check

    def on_stream_end(self, row: Request, steps: float, step_s: float) -> None:
        """`steps` is the stream's share of those that it took with others."""
        self._guard.on_batch_done(Batch(self._signature, [row], ()), {}, steps * step_s)
        self._latest.append(row)
        self._steps += steps
        if self._steps >= _STEPS_BETWEEN_CHECKS and len(self._latest) > 1:
            self._steps = 0
            # The guard looks into these as it would into a batch that had failed, and within the same budget.
            alike = [with_parameters(self._signature, each, row.parameters) for each in self._latest]
            self._guard.on_unexplained_failure(alike)
