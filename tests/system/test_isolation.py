"""A batch that fails is retried in parts, until only the guilty fail."""

import math
import random
from collections import Counter

import pytest

from tests.support.wire import data_of
from tests.system.faults import (
    ONLY_FULL_BATCHES,
    FaultyServer,
    assert_memory_limit_is_learned,
    assert_only_the_guilty_fail,
    one_among,
    right_answer,
)
from tests.system.models import (
    DROP_ROW,
    FINE,
    GREEDY,
    RAISE,
    REFUSE,
    WRONG_WIDTH,
)


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with FaultyServer(tmp_path_factory.mktemp("faults"), *ONLY_FULL_BATCHES, 16) as server:
        yield server


@pytest.mark.parametrize(
    ("order", "status"), [(RAISE, 500), (DROP_ROW, 500), (WRONG_WIDTH, 500), (REFUSE, 400)]
)
def test_one_bad_request_fails_alone_and_retries_see_pristine_inputs(server, order, status):
    orders = one_among(16, order, position=7)

    assert_only_the_guilty_fail(orders, server.call_together(orders), status)
    assert len(server.batches[0]) == 16
    assert len(server.loaded_pids) == 1


@pytest.mark.parametrize("requests", range(2, 17))
def test_nobody_is_computed_more_than_log2_of_the_batch_plus_one_times(server, requests):
    rng = random.Random(requests)
    orders = [RAISE if rng.random() < 0.4 else FINE for _ in range(requests - 2)] + [RAISE]

    calls = server.start_calls(orders)
    filling = server.start_call([[50 + at, FINE] for at in range(16 - len(orders))])

    assert_only_the_guilty_fail(orders, [call.reply() for call in calls])
    assert filling.reply().status_code == 200
    times_computed = Counter(id for batch in server.batches for id in batch)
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


def test_without_isolation_a_batch_runs_once_and_its_error_is_kept_from_everyone(tmp_path):
    with FaultyServer(tmp_path, "--isolate-failures", "false", *ONLY_FULL_BATCHES, 4) as server:
        replies = server.call_together(one_among(4, REFUSE, position=1))

        assert len(server.batches) == 1
        assert all(reply.status_code == 500 and "among" not in reply.text for reply in replies)


def test_after_running_out_of_memory_the_parts_succeed_and_batches_stay_smaller(tmp_path):
    with FaultyServer(tmp_path, *ONLY_FULL_BATCHES, 16) as server:
        assert_memory_limit_is_learned(server)


def test_one_request_too_large_for_memory_is_computed_in_pieces(tmp_path):
    with FaultyServer(tmp_path) as server:
        reply = server.start_call([[id, GREEDY] for id in range(100)]).reply()

        assert data_of(reply) == [value for id in range(100) for value in right_answer(id, GREEDY)]
