"""Starts a worker's process, which can't outlive the server."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias


class Child:
    """A child of this process that leads a process group. `close` it once it has ended."""

    def __init__(self, pid: int, reap: Callable[[], int | None]) -> None:
        self.pid = pid
        self._reap = reap
        self._exit_code: int | None = None
        self._lifeline: list[int] = []
        self._tie_to_this_process()

    def poll(self) -> int | None:
        """Its exit code, or minus the signal that ended it. None while it runs."""
        if self._exit_code is None:
            self._exit_code = self._reap()
        return self._exit_code

    def kill(self) -> None:
        if self._exit_code is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)  # the group: the model's children too

    def close(self) -> None:
        while self._lifeline:
            os.close(self._lifeline.pop())

    def _tie_to_this_process(self) -> None:
        """Has Linux kill the group once a pipe of ours closes, as it does even if we are killed.

        Closing either end makes the kernel signal the owner of the other.
        """
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # some sandboxes don't allow it
                self._lifeline += os.pipe()
                for end in self._lifeline:
                    fcntl.fcntl(end, fcntl.F_SETOWN, -self.pid)
                    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


# Starts a worker, given its environment, the descriptors that it is to have, and its log level.
Spawn: TypeAlias = Callable[[Mapping[str, str], Sequence[int], int], Child]


def spawn_afresh(
    environment: Mapping[str, str],
    descriptors: Sequence[int],
    log_level: int,
    import_log: int | None = None,
    own_package: str = "",
) -> Child:
    """With an `import_log`, the worker lists there the libraries it imports, apart from `own_package`."""
    logs = [] if import_log is None else [import_log]
    arguments = [os.getpid(), log_level, "".join(map(str, logs)), own_package, *descriptors]
    return run_module("unbatch.workers", arguments, environment, [*descriptors, *logs])


def run_module(
    name: str, arguments: Sequence[object], environment: Mapping[str, str], descriptors: Sequence[int]
) -> Child:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", name, *map(str, arguments)],
        pass_fds=descriptors,
        env=environment,
        stdin=subprocess.DEVNULL,
        process_group=0,  # Ctrl-C must reach only the server, which then drains
    )
    return Child(process.pid, process.poll)
