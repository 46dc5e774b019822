"""A busy worker is sent its next batch early. The policy runs on the virtual clock."""

from itertools import pairwise

import numpy as np
import pytest

from tests.support.simulation import MS, Simulation, values_in
from unbatch.workers.messages import Cause, Failure


def slow_to_gather(fixed_ms=5, handover_ms=1, **settings):
    simulation = Simulation(fixed_ms, **settings)
    simulation.workers.handover_s = handover_ms * MS
    return simulation


@pytest.mark.parametrize("workers", [1, 3])
def test_a_saturated_worker_does_not_wait_for_its_batches_to_be_gathered(workers):
    simulation = slow_to_gather(max_batch_size=8, workers=workers).loop(40 * workers).run(1)
    assert len(simulation.batches) * 5 * MS > 0.95 * workers
    assert {len(requests) for _, requests in simulation.batches[20:]} == {8}


def test_a_large_batch_leaves_earlier_than_the_small_one_before_it():
    simulation = slow_to_gather(handover_ms=0.2)
    simulation.workers.copy_s_per_row = 0.1 * MS
    simulation.loop(1, length=2**18).run(MS).loop(20, length=2**18).run(1)
    assert len(simulation.batches) * 5 * MS > 0.95


def test_the_next_batch_is_sent_once_a_thread_has_copied_the_running_one():
    simulation = slow_to_gather(20, handover_ms=5, max_batch_size=1).at_intervals(100, 0).run(1)
    (worker,), earlier = simulation.workers.ready, len(simulation.batches)
    while len(simulation.batches) == earlier:
        simulation.run(0.1 * MS)
    worker.is_copying = True
    simulation.run(10 * MS)
    worker.is_copying = False

    starts = [at for at, _ in simulation.run(1).batches[earlier:]]
    assert max(np.diff(starts)) < 21 * MS


def test_a_worker_is_not_taken_to_hang_while_the_server_copies_its_batch():
    simulation = Simulation(500, max_compute_micros=100_000)
    simulation.workers.ready[0].is_copying = True
    call = simulation.send()
    assert (simulation.run(1).workers.restarts, call.outcome) == (0, "ok")


def test_batches_that_are_not_full_leave_as_late_as_they_can():
    simulation = slow_to_gather(20).at_intervals(1000, 1).run(1.1)
    starts = [at for at, _ in simulation.batches[10:-1]]
    assert max(np.diff(starts)) < 21 * MS
    # Half a batch of waiting and a whole one of computing, and little for leaving early.
    assert simulation.mean_latency_s() < 33 * MS


@pytest.mark.parametrize(("handover_ms", "count"), [(0.2, 300), (1, 45)], ids=["cheap to gather", "a burst"])
def test_a_batch_waits_for_the_last_arrival_unless_leaving_early_pays(handover_ms, count):
    simulation = slow_to_gather(15, handover_ms).at_intervals(count, 1).run(0.5)
    for (started_at, _), (_, following) in pairwise(simulation.batches):
        assert all(request.arrived_at > started_at for request in following)


def with_a_bad_request_in_a_backlog(simulation):
    simulation.at_intervals(40, 0, "others").run(0).send("bad", value=-1)
    return simulation.at_intervals(39, 0, "others", value=7)


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.CRASHED])
def test_the_next_batch_is_not_blamed_for_the_failure_of_the_one_before(cause):
    simulation = slow_to_gather(max_batch_size=2).fail_on_negative_values(cause)
    with_a_bad_request_in_a_backlog(simulation).run(5)
    assert simulation.outcomes("bad") == {"failed": 1}
    assert simulation.outcomes("others") == {"ok": 79}
    # Only the one that shared its batch runs twice.
    assert sum(values_in(batch).count(7) for _, batch in simulation.batches) == 39 + 1


def test_a_batch_that_is_taken_back_heeds_the_memory_limit_that_was_just_learned():
    simulation = slow_to_gather(max_batch_size=4, isolate_failures=False).at_intervals(80, 0).run(45 * MS)
    simulation.failure_of = lambda batch: Failure(Cause.OUT_OF_MEMORY, "") if len(batch) > 2 else None
    assert simulation.run(1).outcomes() == {"ok": 76, "failed": 4}


def test_no_batch_is_too_large_when_the_model_is_allowed_to_share_in_the_middle_of_one():
    simulation = slow_to_gather(max_batch_size=4)
    simulation.guard.allows_sharing = False
    simulation.at_intervals(8, 0).run(45 * MS).guard.allows_sharing = True
    simulation.send(rows=12)
    assert simulation.run(1).outcomes() == {"ok": 9}
    assert max(batch[0].layout.rows for _, batch in simulation.batches) == 4


def test_a_batch_behind_one_that_hangs_goes_to_another_worker():
    simulation = slow_to_gather(max_batch_size=1, workers=2).hang_on_negative_values()
    with_a_bad_request_in_a_backlog(simulation).run(1)
    assert simulation.outcomes("others") == {"ok": 79}


@pytest.mark.parametrize(("length", "batch_size"), [(16, 2), (2**20, 1)])
def test_looping_callers_are_waited_for_unless_their_inputs_are_large(length, batch_size):
    simulation = slow_to_gather()
    for _ in range(2):
        simulation.loop(1, length=length, pause_ms=2).run(MS)
    assert {len(requests) for _, requests in simulation.run(0.5).batches[20:]} == {batch_size}


@pytest.mark.parametrize("times_capacity", [1.2, 2, 10])
def test_overload_is_still_answered_in_time(times_capacity):
    simulation, per_s = slow_to_gather(max_batch_size=4), 4 / (5 * MS)
    simulation.arrive(times_capacity * per_s, 0.5, timeout_ms=30).run(0.6)
    assert len(simulation.ended("ok")) > 0.92 * per_s * 0.5
