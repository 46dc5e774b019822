"""However the server ends, accepted requests get a reply and nothing is left behind."""

import signal
from pathlib import Path

import psutil

from tests.support.serving import ServerProcess, wait_until
from tests.support.wire import Wire, data_of, head
from tests.system.faults import FaultyServer, assert_only_the_guilty_fail, has_ended, right_answer
from tests.system.models import FINE, HOLD

HASTY = {"timeout-micros": 1000}


def test_a_stop_signal_fails_readiness_and_finishes_what_was_accepted(tmp_path):
    with FaultyServer(tmp_path) as server, Wire(server.port), Wire(server.port) as stalled:
        workers = server.workers
        stalled.send(head("/v2/models/faulty/infer", {"content-length": 100}))
        with server.holding() as held:
            calls = server.start_calls([FINE] * 6)
            server.process.terminate()
            wait_until(lambda: not server.is_ready)
            wait_until(lambda: "shutting down" in server.start_call([[1, FINE]], **HASTY).reply().text)

        assert data_of(held.reply()) == right_answer(99, HOLD)
        assert_only_the_guilty_fail([FINE] * 6, [call.reply() for call in calls])
        assert server.process.wait(20) == 0  # well within the grace period: nothing waits for the idle
        assert all(map(has_ended, workers))
        assert "ERROR" not in server.log


def test_when_the_grace_period_ends_everyone_is_told_whether_they_ran(tmp_path):
    with FaultyServer(tmp_path, "--shutdown-grace-seconds", 0.1) as server, server.holding() as held:
        workers, (queued,) = server.workers, server.start_calls([FINE])
        server.process.terminate()

        assert (held.reply().status_code, queued.reply().status_code) == (500, 503)
        assert server.process.wait(20) == 0
        assert all(map(has_ended, workers))


def test_a_delay_keeps_serving_unready_and_a_second_ctrl_c_ends_it(tmp_path):
    with FaultyServer(tmp_path, "--shutdown-delay-seconds", 600) as server:
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: not server.is_ready)
        assert data_of(server.start_call([[1, FINE]]).reply()) == right_answer(1)

        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(20) == 0


def test_kill_9_leaves_no_worker_and_no_shared_memory(tmp_path):
    with FaultyServer(tmp_path, "--workers", 2) as server, server.holding():
        workers = server.workers
        shared = {
            line.split(maxsplit=5)[-1]
            for process in [psutil.Process(server.process.pid), *workers]
            for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines()
            if line.split()[1] == "rw-s" and "io_uring" not in line
        }
        server.process.kill()

        assert len(workers) == 2
        wait_until(lambda: all(map(has_ended, workers)))
        assert shared == {"/memfd:unbatch (deleted)"}  # nameless, so it ends with its processes


def test_kill_9_also_ends_the_processes_that_a_model_started(tmp_path):
    (tmp_path / "parent.py").write_text(
        "import subprocess\nfrom unbatch.demo.digits import Digits\nsubprocess.Popen(['sleep', '60'])"
    )
    with ServerProcess(tmp_path / "parent.py") as server:
        family = psutil.Process(server.process.pid).children(recursive=True)
        server.process.kill()

        assert len(family) == 2
        wait_until(lambda: all(map(has_ended, family)))
