"""Memory settings for a process that does nothing but serve. `unbatch.Server` leaves its host's alone."""

import ctypes
import gc

# Requests make no reference cycles, so frequent collections would find nothing.
_ALLOCATIONS_PER_COLLECTION = 50_000

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_FREE_BYTES = 2**26
_LARGEST_REUSED_BYTES = 2**24


def tune_memory() -> None:
    """Call it once start-up has ended."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    # glibc would return each batch's bodies to the kernel, and fresh pages cost more than filling them.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE_BYTES)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
