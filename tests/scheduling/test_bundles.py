"""A quick model's large requests travel in bundles, and the model still gets one batch at a time."""

from copy import deepcopy

import numpy as np
import pytest

import unbatch
from tests.support.simulation import Simulation
from unbatch.batching.batch import Batch
from unbatch.models.definition import definition_of
from unbatch.models.validation import make_request
from unbatch.workers.bundles import run_bundle
from unbatch.workers.messages import Cause, Failure, Run


def rows_by_trip(simulation):
    return [sum(request.layout.rows for request in requests) for _, requests in simulation.batches]


@pytest.mark.parametrize(
    ("batch_ms", "settings", "trips"),
    [
        (0.1, {}, [4, 64, 2]),
        (3, {}, [4] * 17 + [2]),
        (0.1, {"max_compute_micros": 10**6}, [4] * 17 + [2]),
    ],
)
def test_only_a_model_that_has_proved_quick_is_bundled(batch_ms, settings, trips):
    simulation = Simulation(batch_ms, max_batch_size=4, **settings)
    call = simulation.send(rows=70)

    assert (rows_by_trip(simulation.run(1)), call.outcome) == (trips, "ok")


def test_a_model_that_has_slowed_down_gets_one_batch_at_a_time_again():
    simulation = Simulation(0.1, max_batch_size=4)
    simulation.send(rows=12)
    simulation.run(1).send(rows=12)
    simulation.run(1).extra_s = lambda requests: 0.1
    simulation.send(rows=72)

    assert rows_by_trip(simulation.run(1)) == [4, 8, 12, 64, 4, 4]


def test_a_small_request_waits_for_only_one_bundle():
    simulation = Simulation(0.1, max_batch_size=4)
    large = simulation.send(rows=4000)
    small = simulation.run(0.001).send()
    simulation.run(1)

    assert small.latency_s < 0.0005 < large.latency_s


def test_a_bundle_that_runs_out_of_memory_is_retried_in_smaller_batches_at_once():
    simulation = Simulation(0.1, max_batch_size=4)
    simulation.send(rows=12)
    simulation.run(1).batches.clear()
    simulation.failure_of = lambda batch: (
        Failure(Cause.OUT_OF_MEMORY, "") if batch[0].layout.rows > 2 else None
    )
    call = simulation.send(rows=32)

    assert (rows_by_trip(simulation.run(1)), call.outcome) == ([32] + [2] * 16, "ok")


@unbatch.model(inputs={"x": "int64", "word": "str"}, outputs={"y": "int64"})
def shifted(x, word):
    return x + list(map(len, word))


SIGNATURE = definition_of(shifted).signature


def test_a_bundle_is_cut_into_batches_that_may_reuse_an_array_and_change_a_list():
    reused, calls = np.zeros(2, np.int64), []

    def run_batch(batch, tensors, lengths):
        calls.append((batch.rows, deepcopy(batch.plain_arguments)))
        batch.plain_arguments["k"].append(8)
        reused[: batch.rows] = tensors["x"] + lengths
        return {"y": reused[: batch.rows]}

    bundle = Run(3, {}, {"word": ["a", "b", "c"], "k": [7]}, batch_rows=2)
    outputs = run_bundle(SIGNATURE, bundle, {"x": np.arange(3)}, np.array([10, 20, 30]), run_batch)

    assert outputs["y"].tolist() == [10, 21, 32]
    assert calls == [(2, {"word": ["a", "b"], "k": [7]}), (1, {"word": ["c"], "k": [7]})]


def test_the_check_is_shown_a_batch_as_the_model_saw_it():
    request = make_request(SIGNATURE, {"x": np.arange(7), "word": ["a"] * 7})

    batch, outputs = Batch(SIGNATURE, [request], (), max_rows=3).any_one_batch({"y": np.arange(7)})

    assert batch.requests[0].inputs["x"].tolist() == outputs["y"].tolist()
    assert outputs["y"].tolist() in ([0, 1, 2], [3, 4, 5])
