"""How many compute threads a worker gets. Too many fight each other and the HTTP process."""

import math
import os
from pathlib import Path

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "RAYON_NUM_THREADS",
)


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores this process may run on, within a container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, v1
        if (cgroup / files[0]).exists():
            quota, period = " ".join((cgroup / file).read_text() for file in files).split()
            if quota.isdigit():
                return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def threads_per_worker(workers: int) -> int:
    """One core is left for HTTP, and the workers share the rest."""
    return max(1, (usable_cores() - 1) // workers)


def worker_environment(threads: int) -> dict[str, str]:
    """The server's environment, less its API key. Thread counts that the user set are kept."""
    counts = dict.fromkeys(_THREAD_VARIABLES, os.environ.get("OMP_NUM_THREADS", str(threads)).split(",")[0])
    environment = {**counts, "PYTHONUNBUFFERED": "1", **os.environ}
    environment.pop("UNBATCH_API_KEY", None)
    return environment
