"""Requests that need several batches, or most of one."""

import pytest

from tests.support.simulation import MS, Simulation, signature

CAPACITY = 64 / (20.2 * MS)  # in rows a second, for a batch of 20 ms


def share_on_time(simulation, load, sizes, seconds, **request):
    capacity = CAPACITY * simulation.settings.workers
    per_second = load * capacity * len(sizes) / sum(sizes)
    simulation.arrive(per_second, seconds, rows=lambda: simulation.random.choice(sizes), **request).run(
        seconds
    )
    return sum(call.rows for call in simulation.ended("ok")) / (capacity * seconds)


@pytest.mark.parametrize("load", [1.2, 10])
@pytest.mark.parametrize("sizes", [[33], [63], [65], [100], [256], [1, 65, 300]], ids=str)
def test_overload_leaves_answers_near_capacity_at_any_request_size(sizes, load):
    assert share_on_time(Simulation(20), load, sizes, 10 if load < 2 else 3, timeout_ms=1000) > 0.87


@pytest.mark.parametrize("sizes", [[1000], [5, 40, 64, 130, 1000]], ids=str)
def test_what_is_started_is_finished_even_if_it_needs_a_third_of_its_deadline(sizes):
    simulation = Simulation(20)

    assert share_on_time(simulation, 4, sizes, 20, timeout_ms=1000) > 0.87
    assert simulation.outcomes()["expired"] < 0.05 * simulation.outcomes()["refused"]


def test_several_workers_hang_ups_and_padding_change_nothing():
    assert share_on_time(Simulation(20, workers=3), 3, [256], 3, timeout_ms=1000) > 0.9
    assert share_on_time(Simulation(20), 3, [256], 15, patience_ms=1000) > 0.9
    padded = Simulation(20, model=signature(pad={"x": 0}))
    assert (
        share_on_time(padded, 3, [65], 4, timeout_ms=1000, length=lambda: padded.random.randint(5, 20)) > 0.9
    )


def test_a_burst_of_bulk_requests_is_served_in_order_while_small_ones_pass():
    simulation = Simulation(200).at_intervals(40, 0, "bulk", rows=640).at_intervals(50, 1000, "small").run(61)

    assert simulation.outcomes("bulk")["ok"] >= 28
    assert simulation.outcomes("bulk")["expired"] <= 1
    assert simulation.outcomes("small") == {"ok": 50}
    assert max(call.latency_s for call in simulation.ended("ok", "small")) < 0.7


def test_a_request_that_needs_most_of_its_deadline_is_not_kept_out_by_a_few_small_ones():
    simulation = Simulation(20).arrive(200, 4).run(1)
    large = simulation.send(rows=64 * 70, timeout_ms=2000)
    simulation.run(3)

    assert large.outcome == "ok"


def test_a_request_that_fits_is_split_only_where_that_gains_throughput():
    def piece_sizes(*cost):
        simulation = Simulation(*cost)
        simulation.loop(4, rows=lambda: simulation.random.choice([40, 50])).run(1)
        return {request.layout.rows for _, batch in simulation.batches[-10:] for request in batch}

    assert min(piece_sizes(20)) < 40
    assert piece_sizes(0.1, 0.3) == {40, 50}


def test_work_that_would_miss_even_the_default_deadline_is_refused_on_arrival():
    simulation = Simulation(500, max_batch_size=4).arrive(
        24, 200, length=lambda: simulation.random.choice([1, 2])
    )
    simulation.run(200)
    refused = simulation.ended("refused")

    assert simulation.outcomes()["ok"] > 0.97 * 8 * 200
    assert sum(call.latency_s == 0 for call in refused) > 0.97 * (
        len(refused) + len(simulation.ended("expired"))
    )
    assert simulation.scheduler.queue.rows < 1.05 * 8 * 60
