"""Slow work is left alone, and a hang is noticed. On the virtual clock."""

import pytest

from tests.support.simulation import Simulation, values_in


def warmed_up(**settings):
    """A model that takes 10 ms, plus as many seconds as a request's value."""
    simulation = Simulation(10, **settings)
    simulation.extra_s = lambda requests: max(values_in(requests))
    simulation.send(value=6)
    return simulation.run(7).at_intervals(20, 20).run(1)


def seconds_until_a_restart(simulation):
    started_at, restarts = simulation.now, simulation.workers.restarts
    while simulation.workers.restarts == restarts and simulation.now < started_at + 1000:
        simulation.run(0.5)
    return simulation.now - started_at


@pytest.mark.parametrize(("seconds", "timeout_ms"), [(30, 120_000), (55, None), (590, 600_000)])
def test_work_that_would_meet_its_deadline_is_not_killed(seconds, timeout_ms):
    simulation = warmed_up()
    calls = [simulation.send(value=seconds, timeout_ms=timeout_ms), simulation.send(timeout_ms=timeout_ms)]
    simulation.run(1000)

    assert ([call.outcome for call in calls], simulation.workers.restarts) == (["ok", "ok"], 0)


def test_a_short_deadline_does_not_get_ordinary_work_killed():
    simulation = Simulation(40_000).at_intervals(2, 50_000).run(100)
    simulation.send(timeout_ms=1)

    assert simulation.run(100).workers.restarts == 0


@pytest.mark.parametrize(
    ("caller", "noticed_s"),
    [({"timeout_ms": 1000}, 20), ({}, 60), ({"patience_ms": 30_000}, 30), ({"timeout_ms": 10**9}, 600)],
)
def test_a_hang_is_noticed_once_it_is_overdue_and_nobody_waits_for_it(caller, noticed_s):
    simulation = warmed_up()
    simulation.send(value=10**9, **caller)

    assert seconds_until_a_restart(simulation) == pytest.approx(noticed_s, abs=1)


def test_a_stated_limit_holds_whatever_the_deadline():
    simulation = warmed_up(max_compute_micros=8_000_000)
    simulation.send(value=30)

    assert seconds_until_a_restart(simulation) == pytest.approx(8, abs=1)


def test_a_first_batch_may_be_slow_but_a_replacement_gets_only_what_the_first_needed():
    simulation = Simulation(10)
    simulation.extra_s = lambda requests: max(values_in(requests))
    simulation.send(value=200, timeout_ms=1000)
    assert simulation.run(300).workers.restarts == 0

    simulation = warmed_up()
    for _ in range(2):
        simulation.run(1).send(value=10**9, timeout_ms=1000)
        assert seconds_until_a_restart(simulation) < 32


@pytest.mark.parametrize("workers", [1, 2])
def test_a_model_is_not_ready_while_every_worker_is_stuck(workers):
    simulation = warmed_up(workers=workers)
    for _ in range(workers):
        assert simulation.run(11).dispatcher.is_ready
        simulation.send(value=40)

    assert simulation.run(9).dispatcher.is_ready
    assert not simulation.run(2).dispatcher.is_ready
    assert simulation.run(30).dispatcher.is_ready
