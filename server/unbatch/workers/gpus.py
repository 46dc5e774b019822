"""Which GPU each of a model's workers sees.

CUDA's current device belongs to one thread, and a library may ignore it or start before it is
chosen. Hiding the other GPUs from the whole process holds for all of them.
"""

import ctypes
import os
from itertools import takewhile

GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as GPU_VARIABLE names them. It may start CUDA."""
    if (listed := os.environ.get(GPU_VARIABLE)) is not None:
        names = [name.strip() for name in listed.split(",")]
        # CUDA too stops at the first entry that names no device.
        return list(takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names))
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int(0)
    has_failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return [] if has_failed else list(map(str, range(count.value)))
