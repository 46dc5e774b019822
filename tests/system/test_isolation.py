"""A batch that fails is retried in parts, until only the guilty fail."""

import asyncio
import math
import random
from collections import Counter

import pytest

import unbatch
from tests.support.simulation import Simulation
from tests.system.faults import (
    MODELS,
    ONLY_FULL_BATCHES,
    FaultyServer,
    assert_memory_limit_is_learned,
    assert_only_the_guilty_fail,
    one_among,
    right_answer,
)
from tests.system.models import (
    DROP_ROW,
    GREEDY,
    RAISE,
    REFUSE,
    WRONG_WIDTH,
)


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with FaultyServer(tmp_path_factory.mktemp("faults"), *ONLY_FULL_BATCHES, 16) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.forget_batches()
    return shared_server


@pytest.mark.parametrize(
    ("order", "status"), [(RAISE, 500), (DROP_ROW, 500), (WRONG_WIDTH, 500), (REFUSE, 400)]
)
def test_one_bad_request_fails_alone_and_retries_see_pristine_inputs(server, order, status):
    orders = one_among(16, order, position=7)

    assert_only_the_guilty_fail(orders, server.call_together(orders), status)
    assert len(server.batches[0]) == 16
    assert len(server.loaded_pids) == 1


@pytest.mark.parametrize("requests", range(2, 17))
def test_nobody_is_computed_more_than_log2_of_the_batch_plus_one_times(requests):
    """On the virtual clock, since a real worker is also given old batches now and then, as probes."""
    rng, simulation = random.Random(requests), Simulation(1).fail_on_negative_values()
    values = [-1 - at if rng.random() < 0.4 else at for at in range(requests - 2)] + [-99, 99]
    calls = [simulation.send(value=value) for value in values]
    simulation.run(30)

    assert [call.outcome for call in calls] == ["failed" if value < 0 else "ok" for value in values]
    times_computed = Counter(request.id for _, batch in simulation.batches for request in batch)
    assert 1 < max(times_computed.values()) <= math.log2(requests) + 1


@pytest.mark.parametrize(
    ("order", "error"),
    [
        (RAISE, "The model failed on this request. ValueError: a bad row among [3]"),
        (REFUSE, "a refused row among [3]"),
    ],
)
def test_an_error_holds_no_traceback_and_nothing_of_the_neighbours(server, order, error):
    assert server.call_together(one_among(16, order, position=3))[3].json() == {"error": error}


def test_the_log_has_the_traceback_under_the_request_id(server):
    earlier = len(server.log)

    reply = server.call_together(one_among(16, RAISE, position=11))[11]

    heading, *details = server.log[earlier:].splitlines()
    assert reply.headers["x-request-id"] == "caller-11"
    assert "'caller-11'" in heading
    assert "Traceback" in details[0]
    assert "models.py" in details[1]


async def test_without_isolation_a_batch_runs_once_and_its_error_is_kept_from_everyone(tmp_path):
    async with unbatch.Engine(
        f"{MODELS}:Faulty", init={"folder": tmp_path}, isolate_failures=False
    ) as engine:
        calls = [engine.infer({"x": row}) for row in enumerate(one_among(4, REFUSE, position=1))]
        errors = await asyncio.gather(*calls, return_exceptions=True)

    assert (tmp_path / "batches").read_text() == "0 1 2 3\n"
    assert all(error.status == 500 and "among" not in str(error) for error in errors)


def test_after_running_out_of_memory_the_parts_succeed_and_batches_stay_smaller(tmp_path):
    with FaultyServer(tmp_path, *ONLY_FULL_BATCHES, 16) as server:
        assert_memory_limit_is_learned(server)


async def test_one_request_too_large_for_memory_is_computed_in_pieces(tmp_path):
    async with unbatch.Engine(f"{MODELS}:Faulty", init={"folder": tmp_path}) as engine:
        result = await engine.infer({"x": [[id, GREEDY] for id in range(100)]})

    assert result["y"].tolist() == [right_answer(id, GREEDY) for id in range(100)]
