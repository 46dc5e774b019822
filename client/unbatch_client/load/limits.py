"""Finds out whether the load generator, and not the server, set a run's figures."""

import time
from pathlib import Path

from unbatch_client.load.results import NOT_SENT, Run

SATURATED_FRACTION = 0.9
NOTICEABLE_LAG_MS = 5
NOTICEABLE_FRACTION = 0.01

_SCHEDULER_STATS = Path("/proc/thread-self/schedstat")


def busy_s() -> float:
    """A clock that runs while this thread computes, and on Linux also while it waits for a core."""
    waited_ns = int(_SCHEDULER_STATS.read_text().split()[1]) if _SCHEDULER_STATS.exists() else 0
    return time.thread_time() + waited_ns / 1e9


def generator_limit(run: Run) -> str | None:
    """Why the generator was the limit, if it was."""
    if (not_sent := run.errors_by_kind.get(NOT_SENT, 0)) > NOTICEABLE_FRACTION * run.requests:
        return f"it never got to {not_sent / run.requests:.0%} of the planned requests"
    lag_ms = run.send_lag_ms.p99 or 0
    was_held_back = run.waited_for_connection > NOTICEABLE_FRACTION * run.requests
    # With arrivals, being busy does no harm for as long as the requests leave on time.
    if run.generator_busy_fraction >= SATURATED_FRACTION and (run.load.concurrency or was_held_back):
        return f"it was busy for {min(run.generator_busy_fraction, 1):.0%} of the run"
    if lag_ms > max(NOTICEABLE_LAG_MS, (run.latency_ms.p99 or 0) / 2):
        return f"it fell behind its plan, by {lag_ms:,.0f} ms at p99, which the latencies include"
    return None
