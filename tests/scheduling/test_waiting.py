import pytest

from tests.support.simulation import MS, Simulation

COSTS = [(10, 0.02), (2, 0.1), (0.2, 0.5)]


@pytest.mark.parametrize("cost", COSTS)
def test_a_lone_caller_never_waits(cost):
    simulation = Simulation(*cost).loop(1).run(1)

    assert all(start == batch[0].arrived_at for start, batch in simulation.batches)


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("callers", [8, 48])
def test_looping_callers_do_about_as_well_as_with_a_tuned_setting(cost, callers):
    def latency_s(**settings):
        return Simulation(*cost, **settings).loop(callers).run(1).mean_latency_s()

    tuned = min(
        latency_s(batch_timeout_micros=0), latency_s(batch_timeout_micros=10_000, max_batch_size=callers)
    )
    assert latency_s() < 1.15 * tuned


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("load", [0.3, 0.8])
def test_random_arrivals_are_not_made_to_wait(cost, load):
    def latency_s(**settings):
        capacity = 64 / ((cost[0] + 64 * cost[1]) * MS)
        return Simulation(*cost, **settings).arrive(load * capacity, 0.6).run(1).mean_latency_s()

    assert latency_s() < 1.03 * latency_s(batch_timeout_micros=0)


def test_a_fixed_timeout_counts_from_the_oldest_arrival():
    simulation = Simulation(1, batch_timeout_micros=5000)
    first = simulation.send()
    simulation.run(3 * MS).send()
    simulation.run(1)

    ((start, batch),) = simulation.batches
    assert (start, len(batch)) == (pytest.approx(first.sent_at + 5 * MS, abs=1e-9), 2)


def test_a_full_batch_does_not_wait_for_an_older_request_of_another_shape():
    simulation = Simulation(1, batch_timeout_micros=500_000, max_batch_size=4)
    odd = simulation.send(length=7)
    calls = [simulation.send() for _ in range(4)]
    simulation.run(1)

    assert max(call.latency_s for call in calls) < 2 * MS
    assert odd.latency_s > 500 * MS


def test_idle_workers_share_the_queue():
    simulation = Simulation(1, 1, workers=4)
    for _ in range(40):
        simulation.send()
    simulation.run(1)

    assert [len(batch) for _, batch in simulation.batches] == [10] * 4
