"""The ceiling: prints the rows per second of the workload called in a loop, transfers included.

Its arguments are seconds and decoders. With decoders it prints a pipeline's ceiling, which is the
slower of its two steps when each has the machine to itself.
"""

import itertools
import multiprocessing
import sys
import time
from collections.abc import Callable

from benchmarks.servers.setup import Setup
from benchmarks.servers.stages import decode
from benchmarks.servers.workloads import host_function, random_rows


def calls_per_s(call: Callable[[], object], seconds: float) -> float:
    call()
    calls, started_at = 0, time.perf_counter()
    while (elapsed_s := time.perf_counter() - started_at) < seconds:
        call()
        calls += 1
    return calls / elapsed_s


def rows_per_s(setup: Setup, seconds: float) -> float:
    function = host_function(setup.workload, setup.backend)
    batch = random_rows(setup.workload, setup.max_batch_size)
    if setup.backend == "cupy":
        import cupyx

        pageable, batch = batch, cupyx.empty_like_pinned(batch)  # a slow copy would lower the ceiling
        batch[...] = pageable
    return len(batch) * calls_per_s(lambda: function(batch), seconds)


def decodes_per_s(files: list[bytes], seconds: float) -> float:
    endless = itertools.cycle(files)
    return calls_per_s(lambda: decode(next(endless)), seconds)


def main(seconds: float, decoders: int) -> None:
    ceilings = []
    if decoders:
        from benchmarks.pipelines import photos

        with multiprocessing.Pool(decoders) as pool:
            ceilings.append(sum(pool.starmap(decodes_per_s, [(photos(16), seconds)] * decoders, chunksize=1)))
    print(min([*ceilings, rows_per_s(Setup.from_environment(), seconds)]))


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
