"""Closed-loop load from wrk, which takes far less of the machine than a Python client would."""

import contextlib
import json
import math
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness.report import Figures
from benchmarks.harness.wire import HOST, Post

_WARM_UP_S = 0.4


class NoAnswers(Exception):
    """The run was over before the first reply."""


def run_wrk(port: int, post: Post, connections: int, seconds: float) -> Figures:
    """Successful replies `per_s`, latency as `p50_ms` and `p99_ms`, and `errors`."""
    if not shutil.which("wrk"):
        raise SystemExit("The benchmarks need wrk. On Debian or Ubuntu: apt install wrk")
    with tempfile.NamedTemporaryFile() as request_file:
        request_file.write(bytes(post))
        request_file.flush()
        options = ["--threads=1", f"--connections={connections}", f"--duration={math.ceil(seconds)}"]
        options += ["--timeout=20", f"--script={Path(__file__).with_name('post.lua')}"]
        command = ["wrk", *options, f"http://{HOST}:{port}", "--", request_file.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
            if seconds % 1:  # wrk takes only whole seconds, but it reports when it is interrupted
                _interrupt(wrk, seconds)
            output, _ = wrk.communicate()
    if wrk.returncode:
        raise RuntimeError(f"wrk ended with code {wrk.returncode}: {output}")
    figures: Figures = json.loads(output.splitlines()[-1])
    if not figures["per_s"] and not figures["errors"]:
        raise NoAnswers(f"Nothing was answered in {seconds} s. Raise --seconds.")
    return figures


def warm_up(port: int, post: Post, connections: int) -> None:
    with contextlib.suppress(NoAnswers):
        run_wrk(port, post, connections, _WARM_UP_S)
    post.send(port)  # answered once the server is through with the requests that wrk abandoned


def _interrupt(wrk: subprocess.Popen[str], after_s: float) -> None:
    while wrk.poll() is None and psutil.Process(wrk.pid).num_threads() == 1:  # it has yet to start
        time.sleep(0.005)
    time.sleep(after_s)
    wrk.send_signal(signal.SIGINT)
