"""A quick model's batches travel in bundles, and the model still gets one batch at a time."""

import asyncio
import time
from copy import deepcopy

import numpy as np
import pytest

import unbatch
from tests.support.simulation import Simulation, values_in
from unbatch.batching.batch import Batch
from unbatch.models.definition import definition_of
from unbatch.models.validation import make_request
from unbatch.workers.bundles import run_bundle
from unbatch.workers.history import Recording
from unbatch.workers.messages import Cause, Failure, Ran, Run


def rows_in(requests):
    return sum(request.layout.rows for request in requests)


def rows_by_trip(simulation):
    return [rows_in(requests) for _, requests in simulation.batches]


def known_to_be_quick(**settings):
    simulation = Simulation(0.05, max_batch_size=4, **settings)
    simulation.send(rows=4)
    simulation.run(1).batches.clear()
    simulation.calls.clear()
    return simulation


@pytest.mark.parametrize(
    ("batch_ms", "settings", "trips"),
    [
        (0.1, {}, [4, 66]),
        (3, {}, [4] * 17 + [2]),
        (0.1, {"max_compute_micros": 10**6}, [4] * 17 + [2]),
        (0.1, {"isolate_failures": False}, [4] * 17 + [2]),
    ],
)
def test_only_a_model_that_has_proved_quick_is_bundled(batch_ms, settings, trips):
    simulation = Simulation(batch_ms, max_batch_size=4, **settings)
    call = simulation.send(rows=70)

    assert (rows_by_trip(simulation.run(1)), call.outcome) == (trips, "ok")


@pytest.mark.parametrize(("workers", "trips"), [(1, [30]), (2, [15, 15])])
def test_many_requests_share_a_bundle_and_idle_workers_share_the_requests(workers, trips):
    simulation = known_to_be_quick(workers=workers)
    for _ in range(10):
        simulation.send(rows=3)

    assert (rows_by_trip(simulation.run(1)), simulation.outcomes()) == (trips, {"ok": 10})


def test_requests_that_are_short_of_time_are_not_bundled():
    simulation = known_to_be_quick()
    for _ in range(12):
        simulation.send(timeout_ms=10)

    assert (rows_by_trip(simulation.run(1)), simulation.outcomes()) == ([4, 4, 4], {"ok": 12})


def test_a_bundle_ends_before_a_request_that_is_short_of_time():
    simulation = known_to_be_quick()
    for timeout_ms in [30] * 6 + [19] * 3:
        simulation.send(timeout_ms=timeout_ms)

    assert (rows_by_trip(simulation.run(1)), simulation.outcomes()) == ([6, 3], {"ok": 9})


def test_a_small_request_waits_for_only_one_bundle():
    simulation = Simulation(0.1, max_batch_size=4)
    large = simulation.send(rows=8000)
    small = simulation.run(0.001).send()
    simulation.run(1)

    assert small.latency_s < 0.0005 < large.latency_s


def test_rows_that_turn_out_slow_keep_another_caller_waiting_for_a_few_batches_only():
    simulation = known_to_be_quick()
    simulation.extra_s = lambda requests: (
        sum(each.layout.rows for each in requests if values_in([each])[0]) / 40
    )
    slow = simulation.send(rows=200, value=1)
    other = simulation.run(0.001).send()
    simulation.run(10)

    assert (slow.outcome, other.outcome) == ("ok", "ok")
    assert other.latency_s < 0.5 < 5 < slow.latency_s


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.CRASHED])
@pytest.mark.parametrize("seed", range(5))
def test_only_the_guilty_fail_among_slow_and_bad_requests_in_bundles(cause, seed):
    simulation = known_to_be_quick(timeout_micros=10**9).fail_on_negative_values(cause)
    simulation.extra_s = lambda requests: 0.02 * values_in(requests).count(1)
    simulation.random.seed(seed)
    for _ in range(10):
        for value in simulation.random.choices([-1, 0, 1], [1, 40, 2], k=30):
            simulation.send(str(value), rows=simulation.random.randint(1, 9), value=value)
        simulation.run(100)

    assert max(rows_by_trip(simulation)) > 4
    assert simulation.outcomes("-1").keys() == {"failed"}
    assert simulation.outcomes("0").keys() == simulation.outcomes("1").keys() == {"ok"}


def test_a_bundle_that_runs_out_of_memory_is_retried_in_smaller_batches_at_once():
    simulation = known_to_be_quick()
    simulation.failure_of = lambda batch: Failure(Cause.OUT_OF_MEMORY, "") if rows_in(batch) > 2 else None
    call = simulation.send(rows=32)

    assert (rows_by_trip(simulation.run(1)), call.outcome) == ([32] + [2] * 16, "ok")


@unbatch.model(inputs={"x": "int64", "word": "str"}, outputs={"y": "int64"})
def shifted(x, word):
    assert len(x) <= 4
    if "slow" in word:
        time.sleep(0.011)
    if "bad" in word:
        raise ValueError("A bad word.")
    return x + list(map(len, word))


SIGNATURE = definition_of(shifted).signature


async def test_a_real_worker_gives_each_caller_its_own_answer():
    words = ["a"] * 20 + ["slow", "bb", "bad"] + ["ccc"] * 20
    async with unbatch.Engine(shifted, max_batch_size=4) as engine:
        for _ in range(3):
            calls = [engine.infer({"x": [at] * 3, "word": [word] * 3}) for at, word in enumerate(words)]
            answers = await asyncio.gather(*calls, return_exceptions=True)

            assert isinstance(answers.pop(words.index("bad")), unbatch.ModelError)
            assert [answer["y"].tolist() for answer in answers] == [
                [at + len(word)] * 3 for at, word in enumerate(words) if word != "bad"
            ]


def test_a_bundle_is_cut_into_batches_that_may_reuse_an_array_and_change_a_list():
    reused, calls = np.zeros(2, np.int64), []

    def run_batch(tensors, arguments, rows, sizes, lengths):
        calls.append((rows, deepcopy(arguments)))
        arguments["k"].append(8)
        reused[:rows] = tensors["x"] + 10
        return {"y": reused[:rows]}

    bundle = Run(3, {}, {"word": ["a", "b", "c"], "k": [7]}, batch_rows=2)
    outputs, rows_left = run_bundle(SIGNATURE, bundle, {"x": np.arange(3)}, None, run_batch)

    assert (outputs["y"].tolist(), rows_left) == ([10, 11, 12], 0)
    assert calls == [(2, {"word": ["a", "b"], "k": [7]}), (1, {"word": ["c"], "k": [7]})]


@unbatch.model(inputs={"x": "int64[n]"}, outputs={"y": "int64"}, pad={"x": 100})
def masked_sum(x, lengths):
    return (x * (np.arange(lengths.max()) < lengths[:, None])).sum(axis=1)


def test_each_batch_of_a_bundle_is_padded_only_to_its_own_longest_row():
    x, seen = np.array([[1, 2, 3], [4, 100, 100], [5, 100, 100]]), []

    def run_batch(tensors, arguments, rows, sizes, lengths):
        seen.append((sizes, tensors["x"].flags.c_contiguous))
        return {"y": masked_sum(tensors["x"], lengths)}

    signature, bundle = definition_of(masked_sum).signature, Run(3, {"n": 3}, {}, batch_rows=2)
    outputs, _ = run_bundle(signature, bundle, {"x": x}, np.array([3, 1, 1]), run_batch)

    assert (outputs["y"].tolist(), seen) == ([6, 4, 5], [({"n": 3}, True), ({"n": 1}, True)])


def test_a_bundle_that_was_cut_short_is_replayed_up_to_the_same_row():
    def run(command):
        return run_bundle(SIGNATURE, command, {"x": np.arange(5)}, None, lambda given, *_: {"y": given["x"]})

    recording = Recording(0)
    outputs, rows_left = run(recording.capture(lambda _: Run(5, {}, {}, 2, time_limit_s=-1), None))
    recording.stop_at_the_same_row(Ran({}, 0, rows_left))
    replayed, _ = run(recording.write(None))

    assert (outputs["y"].tolist(), rows_left, replayed["y"].tolist()) == ([0, 1], 3, [0, 1])


def test_the_check_is_shown_a_batch_as_the_model_saw_it():
    requests = [
        make_request(SIGNATURE, {"x": x, "word": ["a"] * len(x)}) for x in ([0, 1], [2, 3, 4], [5, 6])
    ]

    batch, outputs = Batch(SIGNATURE, requests, (), max_rows=3).any_one_batch({"y": np.arange(7)})

    assert [x for request in batch.requests for x in request.inputs["x"]] == outputs["y"].tolist()
    assert outputs["y"].tolist() in ([0, 1, 2], [3, 4, 5])
