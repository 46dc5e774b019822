"""Memory settings for a process that does nothing but serve. `unbatch.Server` leaves its host's alone."""

import ctypes
import gc
import threading
import time

# Requests make no reference cycles, so frequent collections would find nothing.
_ALLOCATIONS_PER_COLLECTION = 50_000

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_KEPT_FREE_BYTES = 2**26
_LARGEST_REUSED_BYTES = 2**24
_HEAPS = 2  # each keeps free bytes of its own, and every thread would get one
_BETWEEN_TRIMS_S = 10


def collect_rarely() -> None:
    """Call it before the server is imported, or a tenth of start-up goes to collections."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def tune_memory() -> None:
    """Call it once start-up has ended."""
    gc.freeze()
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):  # only glibc has it
        # It would return each batch's bodies to the kernel, and fresh pages cost more than filling them.
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
        libc.mallopt(_M_ARENA_MAX, _HEAPS)
        threading.Thread(target=_keep_trimming, args=(libc,), name="unbatch-trim", daemon=True).start()


def _keep_trimming(libc: ctypes.CDLL) -> None:
    """Unasked, glibc returns only the end of a heap, so the gaps that large messages leave would stay."""
    while True:
        time.sleep(_BETWEEN_TRIMS_S)
        gc.collect()  # a replaced model or worker is a cycle, and too old for the usual collections
        libc.malloc_trim(0)
