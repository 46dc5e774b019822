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

    def poll(self) -> int | None:
        """Its exit code, or minus the signal that ended it. None while it runs."""
        if self._exit_code is None:
            self._exit_code = self._reap()
        return self._exit_code

    def kill(self) -> None:
        if self._exit_code is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)  # the group: the model's children too

    def tie_to_this_process(self) -> None:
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

    def close(self) -> None:
        while self._lifeline:
            os.close(self._lifeline.pop())


# Starts a worker, given its environment, the descriptors that it is to have, and its log level.
Spawn: TypeAlias = Callable[[Mapping[str, str], Sequence[int], int], Child]


def spawn_afresh(environment: Mapping[str, str], descriptors: Sequence[int], log_level: int) -> Child:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "unbatch.workers", *map(str, (os.getpid(), *descriptors, log_level))],
        pass_fds=descriptors,
        env=environment,
        stdin=subprocess.DEVNULL,
        process_group=0,  # Ctrl-C must reach only the server, which then drains
    )
    child = Child(process.pid, process.poll)
    child.tie_to_this_process()
    return child
