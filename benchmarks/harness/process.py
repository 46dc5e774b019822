"""A server's processes: start them, wait for an answer, weigh them and end them."""

import contextlib
import fcntl
import http.client
import os
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

from benchmarks.harness.wire import HOST, Post, Refused

_START_TIMEOUT_S = 120


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def allow_many_connections() -> None:
    """Raises the limit on open files for this process, and for whatever it starts."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # Linux stalls a threaded process each time its table of open files doubles, so it is grown now.
    os.close(fcntl.fcntl(1, fcntl.F_DUPFD, min(hard_limit, 2**14) - 1))


class ServerProcess:
    """A context manager. On entry the server has answered `first_request`."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], port: int, first_request: Post
    ) -> None:
        self.port = port
        self._command, self._environment, self._first_request = command, environment, first_request

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            self._log_path = Path(folder) / "log"
            started_at = time.perf_counter()
            with self._log_path.open("w") as log:
                self._process = subprocess.Popen(
                    self._command,
                    cwd=folder,
                    env={**self._environment, "TMPDIR": folder},
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            stack.callback(self._kill)
            self._wait_for_answer(started_at + _START_TIMEOUT_S)
            self.startup_s = time.perf_counter() - started_at
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def processes(self) -> list[psutil.Process]:
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children(recursive=True)]

    def pss_mb(self) -> float:
        """The memory of all its processes, with shared pages counted once."""
        return sum(int(process.memory_full_info().pss) for process in self.processes()) / 1e6

    def suspend(self) -> None:
        """Some servers poll while they are idle, which would slow the one whose turn it is."""
        for process in self.processes():
            process.suspend()

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        for process in reversed(self.processes()):
            process.resume()
        try:
            yield
        finally:
            self.suspend()

    def _wait_for_answer(self, give_up_at: float) -> None:
        problem: object = "it exited at once"
        while self._process.poll() is None and time.perf_counter() < give_up_at:
            try:
                self._first_request.send(self.port)
                return
            except (OSError, http.client.HTTPException, Refused) as error:
                problem = error
                time.sleep(0.01)
        log = self._log_path.read_text()[-4000:]
        raise RuntimeError(f"{' '.join(self._command)} gave no answer ({problem}). Its log ends:\n{log}")

    def _kill(self) -> None:
        processes = self.processes() if self._process.poll() is None else []
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                # multiprocessing's tracker removes the semaphores of the others, and then ends by itself.
                if "resource_tracker" in " ".join(process.cmdline()):
                    process.resume()
                else:
                    process.kill()
        self._process.wait()
        give_up_at = time.monotonic() + 2
        while any(map(_is_alive, processes)) and time.monotonic() < give_up_at:
            time.sleep(0.01)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # the orphans of a server that had crashed


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
