"""A busy worker is sent its next batch early. The policy runs on the virtual clock."""

import pytest

from tests.support.simulation import MS, Simulation, values_in
from unbatch.workers.messages import Cause


def slow_to_gather(fixed_ms=5, handover_ms=1, **settings):
    simulation = Simulation(fixed_ms, **settings)
    simulation.workers.handover_s = handover_ms * MS
    return simulation


def with_its_cost_known(simulation):
    return simulation.at_intervals(10, 20, "warm-up").run(0.3)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_saturated_worker_does_not_wait_for_its_batches_to_be_gathered(workers):
    simulation = slow_to_gather(max_batch_size=8, workers=workers).loop(40 * workers).run(1)
    assert len(simulation.batches) * 5 * MS > 0.95 * workers
    assert {len(requests) for _, requests in simulation.batches[20:]} == {8}


def test_batches_that_are_not_full_leave_as_late_as_they_can():
    simulation = with_its_cost_known(slow_to_gather(20))
    simulation.run(0.1).batches.clear()
    simulation.at_intervals(19, 1).run(0.1)
    (first_at, _), (second_at, second) = simulation.batches
    assert len(second) == 18
    assert second_at - first_at < 21.5 * MS


def test_a_batch_that_is_cheap_to_gather_waits_for_the_last_arrival():
    simulation = with_its_cost_known(slow_to_gather(15, handover_ms=0.2))
    simulation.batches.clear()
    simulation.at_intervals(16, 1).run(0.1)
    assert [len(requests) for _, requests in simulation.batches] == [1, 15]


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.CRASHED])
def test_the_next_batch_is_not_blamed_for_the_failure_of_the_one_before(cause):
    simulation = with_its_cost_known(slow_to_gather(max_batch_size=2)).fail_on_negative_values(cause)
    simulation.send("bad", value=-1)
    simulation.run(MS).at_intervals(2, 0, "next", value=7).run(5)
    assert simulation.outcomes("bad") == {"failed": 1}
    assert simulation.outcomes("next") == {"ok": 2}
    assert [values for _, batch in simulation.batches if 7 in (values := values_in(batch))] == [[7, 7]]


def test_a_batch_behind_one_that_hangs_goes_to_another_worker():
    simulation = with_its_cost_known(slow_to_gather(max_batch_size=2, workers=2)).hang_on_negative_values()
    simulation.send("hangs", value=-1)
    simulation.run(MS).at_intervals(20, 0, "others").run(0.1)
    assert simulation.outcomes("others") == {"ok": 20}


@pytest.mark.parametrize("times_capacity", [1.2, 2, 10])
def test_overload_is_still_answered_in_time(times_capacity):
    simulation, per_s = slow_to_gather(max_batch_size=4), 4 / (5 * MS)
    simulation.arrive(times_capacity * per_s, 0.5, timeout_ms=30).run(0.6)
    assert len(simulation.ended("ok")) > 0.92 * per_s * 0.5
