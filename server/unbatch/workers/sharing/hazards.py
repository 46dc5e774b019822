"""In a template: what a library may have set up that a forked worker would lose, or wrongly share."""

import contextlib
import os
import tempfile
import time
from pathlib import Path

from unbatch.models.definition import Definition
from unbatch.workers.modules import imported_modules, is_installed

_THREAD_EXIT_PATIENCE_S = 0.2
_ALLOCATORS_THREAD = b"jemalloc_bg_thd\n"  # pandas starts it, through Arrow. jemalloc is made to be forked.


class Hazards:
    """Make it before any library is imported."""

    def __init__(self) -> None:
        self._descriptors = _descriptors()
        self._files = _module_files()

    def find(self, new_objects: list[object]) -> str | None:
        """What makes a fork unsafe, in words that complete "Importing them ..."."""
        mappings = Path("/proc/self/maps").read_bytes()
        files = _module_files() - self._files
        kinds = set(map(type, new_objects))
        hazards = {
            "runs a model's own code": Definition in kinds or not all(map(is_installed, files)),
            "loads the CUDA driver": b"/libcuda.so" in mappings,
            "leaves a file, device or connection open": _descriptors() != self._descriptors,
            "makes shared memory": b" rw-s " in mappings,
            "makes a temporary folder": tempfile.TemporaryDirectory in kinds,  # the first to exit deletes it
            "starts a process": _has_children(),
        }
        found = next((hazard for hazard, is_found in hazards.items() if is_found), None)
        return found or ("starts a thread" if _keeps_threads() else None)


def _module_files() -> set[str]:
    return {file.path for file in imported_modules(None).values()}


def _descriptors() -> int:
    return len(os.listdir("/proc/self/fd"))


def _has_children() -> bool:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:  # those that have ended do no harm
            pass
        return True
    return False


def _keeps_threads() -> bool:
    """Through a fork, that is. OpenBLAS, for one, ends its threads before it and starts them again on use."""
    if not (pid := os.fork()):
        os._exit(0)
    os.waitpid(pid, 0)
    give_up_at = time.monotonic() + _THREAD_EXIT_PATIENCE_S
    while len(_threads()) > 1:
        if time.monotonic() > give_up_at:
            return True
        time.sleep(0.001)
    return False


def _threads() -> list[bytes]:
    """Their names."""
    names = []
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            names.append((thread / "comm").read_bytes())
    return [name for name in names if name != _ALLOCATORS_THREAD]
