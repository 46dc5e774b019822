import pytest

from tests.support.simulation import MS, Simulation


@pytest.mark.parametrize(("fixed_ms", "per_row_ms", "max_rows"), [(50, 0, 4), (10, 1, 16)])
@pytest.mark.parametrize("load", [1.2, 2, 10])
def test_answers_stay_near_capacity_and_the_rest_are_refused_early(fixed_ms, per_row_ms, max_rows, load):
    batch_ms = fixed_ms + per_row_ms * max_rows
    capacity, seconds = max_rows / (batch_ms * MS), 150 * batch_ms * MS
    simulation = Simulation(fixed_ms, per_row_ms, max_batch_size=max_rows)
    simulation.arrive(load * capacity, seconds, timeout_ms=4 * batch_ms).run(seconds)

    assert len(simulation.ended("ok")) > 0.93 * capacity * seconds
    assert len(simulation.ended("expired")) < 0.1 * len(simulation.ended("refused"))


def test_under_heavy_overload_answers_are_not_left_to_the_last_moment():
    simulation = Simulation(10, 1, max_batch_size=16).arrive(6000, 2, timeout_ms=104).run(2)

    assert simulation.mean_latency_s() < 80 * MS


def test_nobody_is_refused_below_capacity():
    simulation = Simulation(10, 1, max_batch_size=16).arrive(300, 5, timeout_ms=104).run(6)

    assert {call.outcome for call in simulation.calls} == {"ok"}


def test_a_hopeless_request_is_refused_on_arrival_but_not_while_the_worker_is_idle():
    simulation = Simulation(50).arrive(5, 4).run(5)

    while_idle = simulation.send(timeout_ms=20)
    while_busy = simulation.run(1 * MS).send(timeout_ms=20)
    simulation.run(1)

    assert (while_idle.outcome, while_busy.outcome, while_busy.latency_s) == ("expired", "refused", 0)
    assert "can't finish within its deadline of 20 ms" in str(while_busy.error)


def test_a_slow_spell_does_not_lock_callers_out():
    simulation = Simulation(1000).arrive(1, 10).run(20)
    simulation.cost_s = lambda _: 10 * MS
    simulation.calls.clear()
    simulation.arrive(200, 2, timeout_ms=100).run(3)

    assert len(simulation.ended("ok")) > 0.97 * len(simulation.calls)


def test_a_batch_is_kept_small_for_an_urgent_request_if_the_others_can_wait():
    simulation = Simulation(10, 1).arrive(200, 2).run(3)
    calls = [*(simulation.send() for _ in range(100)), simulation.send(timeout_ms=20)]
    simulation.run(1)

    assert {call.outcome for call in calls} == {"ok"}


def test_tight_deadlines_get_through_a_patient_backlog():
    simulation = Simulation(50, max_batch_size=4).loop(256).run(1)
    simulation.arrive(15, 10, "tight", timeout_ms=250).run(11)

    assert {call.outcome for call in simulation.calls if call.tag == "tight"} == {"ok"}


@pytest.mark.parametrize("timeout_ms", [None, 30_000])
def test_patient_callers_get_through_a_flood_of_tight_deadlines(timeout_ms):
    simulation = Simulation(50, max_batch_size=4).arrive(800, 5, timeout_ms=200)
    simulation.loop(8, "patient", timeout_ms=timeout_ms).run(6)

    assert max(call.latency_s for call in simulation.ended("ok", "patient")) < 0.6
    assert not simulation.ended("refused", "patient")


def test_compute_goes_to_callers_who_will_still_be_there():
    simulation = Simulation(50, max_batch_size=4).arrive(2560, 5, patience_ms=200).run(5)
    assert len(simulation.ended("ok")) > 360
    assert not simulation.ended("refused")

    fresh = simulation.send()
    simulation.run(1)
    assert fresh.latency_s < 0.3


def test_a_caller_who_outlives_the_guess_goes_first():
    simulation = Simulation(50, max_batch_size=4).arrive(2560, 4, patience_ms=200).loop(8, "patient").run(4)

    assert len(simulation.ended("ok", "patient")) > 60
    assert max(call.latency_s for call in simulation.ended("ok", "patient")) < 0.5


@pytest.mark.parametrize("impatient_per_second", [0.01, 2])
def test_patient_callers_wait_about_equally(impatient_per_second):
    simulation = Simulation(50, max_batch_size=4).loop(512, "patient")
    simulation.arrive(impatient_per_second, 30, patience_ms=3000).run(30)

    assert max(call.latency_s for call in simulation.ended("ok", "patient")) < 2 * simulation.mean_latency_s(
        "patient"
    )
    assert not simulation.ended("refused")
