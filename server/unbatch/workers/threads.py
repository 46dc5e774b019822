"""How many compute threads a worker gets. Too many fight each other and the HTTP process."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from unbatch.workers.gpus import GPU_VARIABLE

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "RAYON_NUM_THREADS",
)
_DEFAULT_VARIABLES = {
    "PYTHONUNBUFFERED": "1",
    "ORT_DISABLE_TELEMETRY": "1",  # or importing ONNX Runtime starts a thread, and workers can't share it
}


def usable_cores() -> int:
    """The cores this process may run on, within a container's or a service's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cpu_limits())])


def cpu_limits(root: Path = Path("/")) -> Iterator[float]:
    """The limits, in cores, of this process's cgroup and of those above it. All of them apply."""
    for membership in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = membership.split(":", 2)
        if not controllers:  # cgroup v2
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may be told its path on the host, yet find its own group at the mount's top.
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            match " ".join(_read(root / mount / folder / file) for file in files).split():
                case [quota_micros, period_micros] if quota_micros.isdigit():  # no limit is "max" or -1
                    yield int(quota_micros) / int(period_micros)


def threads_per_worker(workers: int) -> int:
    """One core is left for HTTP, and the workers share the rest."""
    return max(1, (usable_cores() - 1) // workers)


def worker_environment(threads: int, gpu: str | None = None) -> dict[str, str]:
    """The server's environment, less its API key. Thread counts that the user set are kept."""
    count = os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or str(threads)
    counts = {name: os.environ.get(name) or count for name in _THREAD_VARIABLES}
    environment = {**_DEFAULT_VARIABLES, **os.environ, **counts} | ({GPU_VARIABLE: gpu} if gpu else {})
    # Settings are read from variables in any case of letters.
    return {name: value for name, value in environment.items() if name.upper() != "UNBATCH_API_KEY"}


def _read(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
