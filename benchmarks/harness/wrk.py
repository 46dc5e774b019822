"""Closed-loop load from wrk, which takes far less of the machine than a Python client would."""

import contextlib
import itertools
import json
import math
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import psutil

from benchmarks.harness.environments import FOLDER
from benchmarks.harness.report import Figures
from benchmarks.harness.wire import HOST, Post, through_proxy

_WARM_UP_S = 0.4
_POOL_REQUESTS, _POOL_BYTES = 2**14, 2**24


class NoAnswers(Exception):
    """The run was over before the first reply."""


class RequestPool:
    """Requests for wrk to send in turn. They are made beforehand, so that making them slows no server."""

    def __init__(self, posts: Iterable[Post], in_two_writes: bool = False) -> None:
        """Takes from `posts` until it is full, and gives each the headers that a proxy would."""
        self.in_two_writes = in_two_writes
        self.file = tempfile.NamedTemporaryFile()  # noqa: SIM115 (it is deleted with the pool)
        for count, post in enumerate(itertools.islice(posts, _POOL_REQUESTS), 1):
            self.sample = post
            request = through_proxy(bytes(post))
            self.file.write(b"%010d%b" % (len(request), request))
            if count > 1 and self.file.tell() > _POOL_BYTES:
                break
        self.file.flush()


def run_wrk(port: int, pool: RequestPool, connections: int, seconds: float) -> Figures:
    """Successful replies `per_s`, latency as `p50_ms` and `p99_ms`, `longest_silence_s` and `errors`."""
    if not shutil.which("wrk"):
        raise SystemExit("The benchmarks need wrk. On Debian or Ubuntu: apt install wrk")
    options = ["--threads=1", f"--connections={connections}", f"--duration={math.ceil(seconds)}"]
    options += ["--timeout=20", f"--script={Path(__file__).with_name('replay.lua')}"]
    url = f"{'https' if pool.sample.tls_pem else 'http'}://{HOST}:{port}"
    command = ["wrk", *options, url, "--", pool.file.name, str(random.getrandbits(30))]
    environment = os.environ | ({"LD_PRELOAD": str(_two_writes_library())} if pool.in_two_writes else {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as wrk:
        if seconds % 1:  # wrk takes only whole seconds, but it reports when it is interrupted
            _interrupt(wrk, seconds)
        output, _ = wrk.communicate()
    if wrk.returncode:
        raise RuntimeError(f"wrk ended with code {wrk.returncode}: {output}")
    if pool.in_two_writes and "Requests were split." not in output:
        raise RuntimeError("This build of wrk ignores two_writes.c, and sent its requests whole.")
    figures: Figures = json.loads(output[output.index("{") : output.index("}") + 1])
    if not figures["per_s"] and not figures["errors"]:
        raise NoAnswers(f"Nothing was answered in {seconds} s. Raise --seconds.")
    return figures


def warm_up(port: int, pool: RequestPool, connections: int) -> None:
    with contextlib.suppress(NoAnswers):
        run_wrk(port, pool, connections, _WARM_UP_S)
    pool.sample.send(port)  # answered once the server is through with the requests that wrk abandoned


def _interrupt(wrk: subprocess.Popen[str], after_s: float) -> None:
    while wrk.poll() is None and psutil.Process(wrk.pid).num_threads() == 1:  # it has yet to start
        time.sleep(0.005)
    time.sleep(after_s)
    wrk.send_signal(signal.SIGINT)


@cache
def _two_writes_library() -> Path:
    if not shutil.which("cc"):
        raise SystemExit("Sending in two writes needs a C compiler. On Debian or Ubuntu: apt install gcc")
    source, library = Path(__file__).with_name("two_writes.c"), FOLDER / "two_writes.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    return library
