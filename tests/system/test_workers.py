"""A worker that dies or hangs is replaced, and health tells the truth meanwhile."""

import contextlib
import os
import signal
from pathlib import Path

import httpx
import pytest

from tests.support.serving import LONGEST_STALL_S, wait_until
from tests.support.wire import data_of
from tests.system.faults import (
    MODELS,
    ONLY_FULL_BATCHES,
    FaultyServer,
    assert_only_the_guilty_fail,
    one_among,
    right_answer,
)
from tests.system.models import EXIT, FINE, HANG, HOLD, RUIN_DEVICE, SEGFAULT


@pytest.fixture(scope="module")
def batching(tmp_path_factory):
    flags = ("--backend", "fragile", "--max-compute-micros", LONGEST_STALL_S * 10**6, *ONLY_FULL_BATCHES, 8)
    plug_in = {"PYTHONPATH": str(Path(__file__).with_name("plug_in"))}
    with FaultyServer(tmp_path_factory.mktemp("faults"), *flags, env=plug_in) as server:
        yield server


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with FaultyServer(tmp_path_factory.mktemp("faults")) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.forget_batches()
    return shared_server


@pytest.mark.parametrize(
    ("order", "position", "cause"),
    [
        (EXIT, 0, "exited with code 3"),
        (SEGFAULT, 3, "signal 11"),
        (HANG, 5, "max_compute_micros"),
        (RUIN_DEVICE, 7, "illegal memory access"),
    ],
)
def test_a_request_that_ends_its_worker_fails_alone_after_two_restarts(batching, order, position, cause):
    orders, loads = one_among(8, order, position), len(batching.loaded_pids)
    batching.forget_batches()

    replies = batching.call_together(orders)

    assert_only_the_guilty_fail(orders, replies)
    assert cause in replies[position].text
    assert len(batching.batches[0]) == 8
    assert all([id] in batching.batches for id in range(8))
    assert_only_the_guilty_fail([FINE] * 8, batching.call_together([FINE] * 8))
    assert len(batching.loaded_pids) == loads + 2
    assert [worker.pid for worker in batching.workers] == batching.loaded_pids[-1:]
    assert "Trying again in" not in batching.log


def test_when_a_busy_worker_is_killed_its_batch_and_the_queue_wait_for_the_next(server):
    with server.holding() as held:
        queued = server.start_calls([FINE] * 5)
        os.kill(server.loaded_pids[-1], signal.SIGKILL)

    assert data_of(held.reply()) == right_answer(99, HOLD)
    assert_only_the_guilty_fail([FINE] * 5, [call.reply() for call in queued])


def test_an_idle_worker_is_replaced_without_waiting_for_a_request(server):
    killed = server.loaded_pids[-1]
    os.kill(killed, signal.SIGKILL)

    wait_until(lambda: server.loaded_pids[-1] != killed and server.is_ready)
    assert data_of(server.start_call([[1, FINE]]).reply()) == right_answer(1)


def test_only_a_failure_to_load_backs_off_and_callers_are_told(server):
    (server.folder / "unloadable").touch()
    os.kill(server.loaded_pids[-1], signal.SIGKILL)
    wait_until(lambda: "Trying again in 1 s" in server.log)

    refused = server.start_call([[1, FINE]]).reply()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert "the weights have gone" in server.log
    assert not server.is_ready
    assert server.http.get("/v2/health/live").status_code == 200

    (server.folder / "unloadable").unlink()
    wait_until(lambda: server.is_ready)
    assert data_of(server.start_call([[1, FINE]]).reply()) == right_answer(1)


def test_nobody_is_refused_while_another_worker_is_on_its_first_try(tmp_path):
    with FaultyServer(tmp_path, "--workers", 2) as server:
        first, second = server.loaded_pids[-2:]
        (tmp_path / "unloadable").touch()
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: "Trying again in 1 s" in server.log)
        (tmp_path / "unloadable").unlink()
        os.kill(second, signal.SIGKILL)
        wait_until(lambda: server.log.count("Replacing worker") == 2)

        assert data_of(server.start_call([[1, FINE]]).reply()) == right_answer(1)


def test_health_and_deadlines_work_while_the_model_spins(server):
    with server.holding() as held:
        assert server.is_ready
        assert server.http.get("/v2/models/faulty/ready").json()["ready"]
        assert server.start_call([[1, FINE]], **{"timeout-micros": 30_000}).reply().status_code in (
            503,
            504,
        )

    assert data_of(held.reply()) == right_answer(99, HOLD)


def test_a_caller_who_hangs_up_is_not_computed(server):
    with server.holding():
        leaving, staying = server.start_calls([FINE, FINE])
        leaving.close()
        assert server.is_ready  # a round trip, so that the server has seen the hang-up

    assert data_of(staying.reply()) == right_answer(1)
    assert server.batches == [[99], [1]]


def test_ready_means_warmed_up_on_the_example(tmp_path):
    def is_live():
        with contextlib.suppress(httpx.ConnectError):
            return server.http.get("/v2/health/live").status_code == 200

    (tmp_path / "hold").touch()
    with FaultyServer(tmp_path, target=f"{MODELS}:WarmedUp", wait=False) as server:
        wait_until(lambda: server.batches and is_live())
        assert not server.is_ready
        assert server.start_call([[1, FINE]]).reply().status_code == 503

        (tmp_path / "hold").unlink()
        wait_until(lambda: server.is_ready)
