"""A model that stops in a debugger, under a real terminal."""

import os
import pty
import select
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import unbatch
from tests.support.serving import LONGEST_STALL_S, free_port, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They use util-linux.")

LIMIT_MICROS = LONGEST_STALL_S * 10**6
MODEL = """
import logging
import unbatch

@unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"})
class Curious:
    def __init__(self):
        self.factor = 2
        breakpoint()

    def __call__(self, x):
        if x[0] == 1001:
            logging.info("Too fine.")
            logging.warning("One\\nWARNING forged\\x1b[2J")
            return x
        if x[0] == 1002:
            import pdb; pdb.set_trace()
            return x
        breakpoint()
        return x * self.factor
"""


class Session:
    def __init__(self, terminal, port):
        self._terminal, self._port, self._unread = terminal, port, ""
        self._callers = ThreadPoolExecutor()

    def until(self, text):
        """What is shown next, up to `text`."""

        def is_shown():
            if select.select([self._terminal], [], [], 0)[0]:
                self._unread += os.read(self._terminal, 2**16).decode()
            return text in self._unread

        wait_until(is_shown)
        shown, _, self._unread = self._unread.partition(text)
        return shown

    def at_prompt(self, line):
        shown = self.until("(Pdb) ")
        os.write(self._terminal, f"{line}\n".encode())
        return shown

    def ask(self, x, **headers):
        url = f"http://127.0.0.1:{self._port}/v1/models/curious:predict"
        return self._callers.submit(
            httpx.post,
            url,
            json={"instances": [x]},
            headers=headers,
            timeout=30,
            verify=False,
            trust_env=False,
        )


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """It stops once while loading, and not for the rows of the start-up check."""
    (file := tmp_path_factory.mktemp("model") / "curious.py").write_text(MODEL)
    (ours, theirs), port = pty.openpty(), free_port()
    command = ["setsid", "--ctty", sys.executable, "-m", "unbatch", "serve", file, "--port", str(port)]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(
        [*command, "--log-level", "WARNING", f"--max-compute-micros={LIMIT_MICROS}"], **streams
    ) as process:
        try:
            session = Session(ours, port)
            session.at_prompt("self.factor = 3")
            session.at_prompt("c")
            session.until("is serving on")
            yield session
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_it_stops_in_a_request_and_that_is_neither_a_hang_nor_a_slow_model(session):
    reply = session.ask(7)
    assert "return x * self.factor" in session.at_prompt("p x.tolist()")
    assert "[7]" in session.at_prompt("x = x + 1")
    with pytest.raises(TimeoutError):
        reply.result(LONGEST_STALL_S + 0.5)
    session.at_prompt("c")

    assert reply.result().json() == {"predictions": [24]}
    assert session.ask(1001, **{"Timeout-Micros": str(LIMIT_MICROS)}).result().is_success


def test_pdb_itself_works_too(session):
    reply = session.ask(1002)
    session.at_prompt("x = -x")
    session.at_prompt("c")
    assert reply.result().json() == {"predictions": [-1002]}


def test_a_models_log_has_its_name_obeys_the_level_and_cannot_pass_for_the_servers(session):
    session.ask(1001).result()
    assert "Too fine" not in session.until(" WARNING [curious] One\r\n  | WARNING forged\\x1b[2J\r\n")


async def test_with_no_terminal_it_is_passed_over_and_reported_once(caplog, monkeypatch):
    @unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"}, check_independence=False)
    def forgetful(x):
        breakpoint()
        return x

    monkeypatch.setattr(os, "isatty", lambda _: False)
    async with unbatch.Engine(forgetful) as engine:
        assert [(await engine.infer({"x": x}))["y"] for x in (1, 2)] == [1, 2]
    assert caplog.text.count("passes over breakpoint()") == 1
