"""The streaming workload: a request for `n` chunks gets the numbers from `n` down to 1."""

import time
from collections.abc import Iterator

from benchmarks.servers.setup import Setup

STEP_S = {"slow": 0.01, "trivial": 0.0}


def take_step(setup: Setup) -> None:
    """A step takes as long for many streams as for one, as on an accelerator."""
    if step_s := STEP_S[setup.workload]:
        time.sleep(step_s)


def static_batch(setup: Setup, lengths: list[int]) -> Iterator[list[int]]:
    """Each step's ticks, for a server whose batch runs until its longest stream ends. The others give 0."""
    for step in range(max(lengths)):
        take_step(setup)
        yield [max(n - step, 0) for n in lengths]
