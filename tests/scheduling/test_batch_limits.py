"""What the scheduler learns about one kind of request, and that it doesn't hold it against another."""

import pytest

from tests.support.simulation import MS, Simulation, signature
from unbatch.workers.messages import Cause, Failure


def batch_rows(simulation):
    return [sum(request.layout.rows for request in batch) for _, batch in simulation.batches]


@pytest.mark.parametrize(
    ("slow", "model"),
    [
        ({"mode": 1}, None),
        ({"length": 50}, None),
        ({"length": 50}, signature(pad={"x": 0})),
        ({"rows": 50}, None),
    ],
)
def test_quick_requests_are_not_refused_because_others_were_slow(slow, model):
    simulation = Simulation(0, 20, model=model)
    simulation.extra_s = lambda requests: requests[0].parameters["mode"]
    simulation.at_intervals(20, 1100, **slow).run(30).at_intervals(8, 1, "quick", timeout_ms=500).run(1)

    assert simulation.outcomes("quick") == {"ok": 8}


@pytest.mark.parametrize("burst", [{"count": 130}, {"count": 2, "rows": 65}])
@pytest.mark.parametrize("earlier_rows", [[1], [1, 2, 1, 2]])
def test_no_batch_runs_for_many_seconds_if_smaller_ones_are_as_efficient(earlier_rows, burst):
    simulation = Simulation(0, 400)
    for rows in earlier_rows:
        simulation.send(rows=rows)
        simulation.run(1)
    simulation.at_intervals(interval_ms=0, **burst).run(60)

    assert set(simulation.outcomes()) == {"ok"}
    assert max(batch_rows(simulation)) * 0.4 < 4


def test_long_texts_after_short_ones_do_not_make_one_long_batch():
    simulation = Simulation(10, 0.2, model=signature(pad={"x": 0})).at_intervals(5, 100, length=20).run(1)
    simulation.send(rows=64, length=2000)
    simulation.run(60)

    assert simulation.outcomes() == {"ok": 6}
    assert max(batch_rows(simulation)) * 0.4 < 4


def test_batches_that_take_seconds_are_still_filled_if_that_gains_throughput():
    assert batch_rows(Simulation(3000, 10).at_intervals(1, 0).run(4).loop(128).run(40))[-3:] == [64] * 3


def with_memory_for(elements):
    simulation = Simulation(10, model=signature(pad={"x": 0}))

    def failure_of(requests):
        needed = simulation.scheduler.packer.size(requests) * (1 + requests[0].parameters["mode"])
        return Failure(Cause.OUT_OF_MEMORY, "No memory.") if needed > elements else None

    simulation.failure_of = failure_of
    return simulation


@pytest.mark.parametrize(
    ("greedy", "outcome"),
    [
        ({"rows": 2, "length": 60_000}, "ok"),
        ({"rows": 2, "length": 8, "mode": 10_000}, "ok"),
        ({"rows": 8, "length": 200_000}, "failed"),
    ],
)
def test_one_request_that_runs_out_of_memory_does_not_slow_short_rows(greedy, outcome):
    simulation = with_memory_for(100_000)
    call = simulation.send(**greedy)
    simulation.run(1).at_intervals(128, 0, length=8).run(1)

    assert call.outcome == outcome
    assert batch_rows(simulation)[-2:] == [64, 64]


def test_batches_stay_smaller_for_a_time_after_running_out_of_memory():
    simulation = with_memory_for(20 * 1000)

    def batches_for_a_burst():
        simulation.batches.clear()
        return batch_rows(simulation.at_intervals(64, 0, length=1000).run(500 * MS))

    assert batches_for_a_burst()[0] == 64
    assert batches_for_a_burst() == [16] * 4
    simulation.failure_of = lambda requests: None
    simulation.run(30)
    assert batches_for_a_burst() == [32] * 2
    simulation.run(3000)
    assert batches_for_a_burst() == [64]
    assert set(simulation.outcomes()) == {"ok"}


def test_a_kind_of_request_that_was_once_slow_is_tried_again_although_the_worker_is_never_idle():
    simulation = Simulation(50, max_batch_size=1)
    simulation.extra_s = lambda requests: requests[0].parameters["mode"]
    simulation.at_intervals(20, 1100, mode=1).run(22).extra_s = lambda requests: 0
    simulation.loop(16).run(1).at_intervals(40, 1000, "recovered", mode=1, timeout_ms=500).run(41)

    outcomes = [call.outcome for call in simulation.calls if call.tag == "recovered"]
    assert (outcomes[0], outcomes[-5:]) == ("refused", ["ok"] * 5)
