"""The ceiling: prints the rows per second of the workload called in a loop, transfers included."""

import sys
import time

from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import host_function, random_rows


def rows_per_s(setup: Setup, seconds: float) -> float:
    function = host_function(setup.workload, setup.backend)
    batch = random_rows(setup.workload, setup.max_batch_size)
    if setup.backend == "cupy":
        import cupyx

        pageable, batch = batch, cupyx.empty_like_pinned(batch)  # a slow copy would lower the ceiling
        batch[...] = pageable
    function(batch)
    rows, started_at = 0, time.perf_counter()
    while (elapsed_s := time.perf_counter() - started_at) < seconds:
        rows += len(function(batch))
    return rows / elapsed_s


if __name__ == "__main__":
    print(rows_per_s(Setup.from_environment(), float(sys.argv[1])))
