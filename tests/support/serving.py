"""Starts the real `unbatch serve` on loopback, and talks to it."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

# The longest that a busy machine may hold up a process. No test counts on anything happening sooner, so a
# limit that a test must stay within, and also wants to see enforced, is set to this.
LONGEST_STALL_S = 2


def _pauses_s(timeout_s):
    """They grow, so that a long wait costs little. The timeout only ends a test that would hang."""
    started_at = time.monotonic()
    while (waited_s := time.monotonic() - started_at) < timeout_s:
        yield min(0.001 + waited_s / 10, 0.03)
    raise AssertionError("the condition never held")


def wait_until(condition, timeout_s=60):
    """The condition's first true value."""
    pauses_s = _pauses_s(timeout_s)
    while not (value := condition()):
        time.sleep(next(pauses_s))
    return value


async def until(condition, timeout_s=60):
    """`wait_until`, while the event loop runs."""
    pauses_s = _pauses_s(timeout_s)
    while not (value := condition()):
        await asyncio.sleep(next(pauses_s))
    return value


def free_port():
    """It is left in TIME_WAIT, so for a minute the kernel gives it only to a server that asks for it."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listening,
        socket.create_connection(listening.getsockname()),
    ):
        listening.accept()[0].close()
        return listening.getsockname()[1]


def http_client(url, **options):
    """For plain HTTP, so it doesn't spend 30 ms on loading certificates."""
    return httpx.Client(base_url=url, timeout=30, trust_env=False, verify=False, **options)


class ServerProcess:
    """`unbatch serve ARGUMENTS` as a context manager. With wait=False it may still be loading on entry."""

    def __init__(self, *arguments, cwd=None, env=None, wait=True, command=(sys.executable, "-m", "unbatch")):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._command = [*command, "serve", *map(str, arguments), "--port", str(self.port)]
        self._cwd, self._env, self._wait = cwd, os.environ | (env or {}), wait

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._log_path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "log"
            with self._log_path.open("w") as log:
                self.process = subprocess.Popen(
                    self._command, cwd=self._cwd, env=self._env, stdout=log, stderr=log
                )
            stack.callback(self._stop)
            self.http = stack.enter_context(http_client(self.url))
            if self._wait:
                wait_until(
                    lambda: re.search("is serving on|Serving ", self.log) or self.process.poll() is not None
                )
                assert self.process.poll() is None, self.log
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def log(self):
        """Standard output and error so far."""
        return self._log_path.read_text()

    @property
    def workers(self):
        return psutil.Process(self.process.pid).children()

    def _stop(self):
        self.process.send_signal(signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(3)
        self.process.kill()
        self.process.wait()


def tensor(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def batch_size(response):
    return int(re.search(r"batch;desc=(\d+)", response.headers["server-timing"])[1])


def make_certificate(folder):
    """A self-signed certificate for 127.0.0.1, and its key."""
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"
