"""`unbatch serve` outlasts what surrounds it: pipes that fill or close, early signals and low limits."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.serving import ServerProcess, free_port, http_client, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They use /proc and util-linux.")

CHATTY = """
import unbatch

@unbatch.model(inputs={"lines": "int64"}, outputs={"y": "int64"}, check_independence=False)
def chatty(lines):
    print(("x" * 1023 + "\\n") * abs(lines[0]), end="")
    if lines[0] < 0:
        raise ValueError("for the log")
    return lines
"""


@contextlib.contextmanager
def chatty_server(folder, prefix=(), **streams):
    (folder / "chatty.py").write_text(CHATTY)
    port = free_port()
    command = [*prefix, sys.executable, "-m", "unbatch", "serve", folder / "chatty.py", "--port", str(port)]
    with (
        subprocess.Popen(command, cwd=folder, **streams) as process,
        http_client(f"http://127.0.0.1:{port}") as http,
    ):
        try:
            yield process, http
        finally:
            process.kill()


def is_ready(http):
    with contextlib.suppress(httpx.ConnectError):
        return http.get("/v2/health/ready").is_success


def print_lines(http, count):
    return http.post("/v1/models/chatty:predict", json={"instances": [count]}).status_code


def dropped_lines(http):
    return float(re.search(r"^unbatch_dropped_log_lines_total (.*)", http.get("/metrics").text, re.M)[1])


def test_output_that_nobody_reads_is_dropped_and_counted_and_stops_nothing(tmp_path):
    with chatty_server(tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as (process, http):
        wait_until(lambda: is_ready(http))
        assert [print_lines(http, count) for count in (10_000, 1, -1)] == [200, 200, 500]
        assert 1000 < dropped_lines(http) < 2000

        delivered = 0
        while b"were dropped" not in (line := process.stdout.readline()):
            delivered += line.endswith(b"x\n")
        assert 10_000 <= delivered + dropped_lines(http) < 10_020  # with the traceback's lines

        assert print_lines(http, 1000) == 200  # the pipe is full again
        process.terminate()
        assert process.wait(20) == 0


def test_a_model_can_still_print_once_the_reader_has_gone(tmp_path):
    with chatty_server(tmp_path, stdout=subprocess.PIPE) as (process, http):
        process.stdout.readline()
        process.stdout.close()

        assert print_lines(http, 100) == 200
        wait_until(lambda: dropped_lines(http) >= 100)


@contextlib.contextmanager
def server_in_terminal(folder, *prefix):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with (
        open(ours, "rb") as terminal,
        chatty_server(folder, ["setsid", "--ctty", *prefix], **streams) as started,
    ):
        os.close(theirs)
        wait_until(lambda: is_ready(started[1]))
        yield terminal, *started


def test_in_a_terminal_sighup_reloads_but_closing_it_stops_the_server(tmp_path):
    with server_in_terminal(tmp_path) as (terminal, process, _):
        process.send_signal(signal.SIGHUP)
        assert any(b"Reloaded" in line for line in terminal)

        terminal.close()
        assert process.wait(20) == 0


def test_under_nohup_it_outlives_the_terminal_and_can_still_be_reloaded(tmp_path):
    def has_reloaded():
        process.send_signal(signal.SIGHUP)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.7)
        return process.returncode is not None or "Reloading" in (tmp_path / "nohup.out").read_text()

    with server_in_terminal(tmp_path, "nohup") as (terminal, process, http):
        terminal.close()

        wait_until(has_reloaded)
        assert print_lines(http, 1) == 200


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_signals_while_it_is_still_importing_end_in_a_clean_exit(number):
    with ServerProcess(wait=False) as server:
        wait_until(lambda: "uvloop" in Path(f"/proc/{server.process.pid}/maps").read_text())
        server.process.send_signal(signal.SIGHUP)
        server.process.send_signal(number)

        assert server.process.wait(20) == 0
        assert "Traceback" not in server.log


def test_the_soft_limit_on_descriptors_is_raised_and_a_low_hard_one_is_reported():
    with ServerProcess(command=("prlimit", "--nofile=100:256", sys.executable, "-m", "unbatch")) as server:
        assert re.search(r"WARNING.* only 256 files.*max_connections", server.log)
