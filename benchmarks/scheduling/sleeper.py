"""The `sleep` workload, whose requests say what a batch costs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.harness.contenders import Contender
from benchmarks.harness.launcher import check_answers, launch
from benchmarks.harness.traffic import Call
from benchmarks.harness.wire import v2_post
from benchmarks.servers.setup import Setup


@dataclass(frozen=True)
class Cost:
    batch_ms: float
    row_ms: float
    max_rows: int = 64

    def __str__(self) -> str:
        return f"{self.batch_ms} + {self.row_ms}n ms" if self.row_ms else f"{self.batch_ms} ms"

    @property
    def row(self) -> Any:
        return np.array([[self.batch_ms, self.row_ms]], np.float32)

    @property
    def full_batch_s(self) -> float:
        return (self.batch_ms + self.row_ms * self.max_rows) / 1000

    @property
    def capacity_per_s(self) -> float:
        return self.max_rows / self.full_batch_s

    def request(self, model: str = "model", deadline_s: float = 0) -> bytes:
        return bytes(v2_post(model, "json", self.row, round(deadline_s * 1e6)))


@contextmanager
def serve_sleeper(contender: Contender, cost: Cost, **tuning: Any) -> Iterator[int]:
    """The port of a fresh server. It has run a few batches, none of them at this cost."""
    setup = Setup("sleep", max_batch_size=cost.max_rows, **tuning)
    with launch(contender, setup) as server:
        check_answers(contender, setup, server)
        yield server.port


def on_time_share(calls: list[Call], cost: Cost, deadline_s: float, seconds: float) -> float:
    """Of capacity. It leaves out the start, before a queue has built up, and the draining at the end."""
    start = min(0.5, seconds / 2)
    on_time = sum(
        call.status == 200 and call.latency_s <= deadline_s and start <= call.ended_at < seconds
        for call in calls
    )
    return on_time / (cost.capacity_per_s * (seconds - start))


def count_errors(calls: list[Call]) -> int:
    return sum(call.status != 200 for call in calls)
