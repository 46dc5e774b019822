from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.simulation import MS, Simulation, signature


def test_priority_one_goes_first_and_no_priority_last():
    simulation = Simulation(10, max_batch_size=1)
    for priority in (0, 3, 1, 2, 1, 10**9):
        simulation.send(str(priority), priority=priority)
    simulation.run(1)

    assert [batch[0].body_id for _, batch in simulation.batches] == ["1", "1", "2", "3", "1000000000", "0"]


def test_lower_priorities_fill_the_spare_room():
    simulation = Simulation(10, max_batch_size=3)
    for tag, priority in (("a", 2), ("b", 2), ("c", 2), ("urgent", 1)):
        simulation.send(tag, priority=priority)
    simulation.run(1)

    assert [request.body_id for request in simulation.batches[0][1]] == ["urgent", "a", "b"]


def test_a_huge_request_does_not_starve_small_ones():
    simulation = Simulation(10)
    huge = simulation.send(rows=64 * 200)
    larger_than_a_batch = simulation.send(rows=100)
    simulation.loop(4, "small").run(5)

    assert huge.outcome == "ok"
    assert larger_than_a_batch.latency_s < 100 * MS
    assert max(call.latency_s for call in simulation.ended("ok", "small")) < 50 * MS


def test_a_huge_request_is_not_starved_by_a_backlog():
    simulation = Simulation(10, max_batch_size=4).loop(512).run(1)
    huge = simulation.send(rows=4 * 50)
    simulation.run(3)

    assert huge.latency_s < 5 * 50 * 10 * MS


def test_rare_shapes_and_parameters_wait_no_longer_than_the_rest():
    simulation = Simulation(10, max_batch_size=8).loop(64, "common")
    simulation.loop(1, "shape", length=9).loop(1, "parameter", mode=1).run(3)

    for rare in ("shape", "parameter"):
        assert 0.5 < simulation.mean_latency_s(rare) / simulation.mean_latency_s("common") < 1.5


def mixed_lengths(fixed_ms, per_element_ms, **options):
    simulation = Simulation(fixed_ms, per_element_ms, model=signature(pad={"x": 0}), **options)
    return simulation.loop(64, length=lambda: int(2 ** simulation.random.uniform(2, 8))).run(10)


def test_lengths_are_grouped_when_padding_is_costly():
    grouped, one_at_a_time = mixed_lengths(2, 0.1), mixed_lengths(2, 0.1, max_batch_size=1)

    assert len(grouped.ended("ok")) > 1.05 * len(one_at_a_time.ended("ok"))


def test_lengths_are_mixed_when_padding_is_cheap():
    batches = mixed_lengths(100, 0.0001).batches

    assert min(len(batch) for _, batch in batches[-10:]) > 60


def test_one_very_long_request_does_not_pad_a_whole_batch_before_costs_are_known():
    simulation = Simulation(1, model=signature(pad={"x": 0}))
    for length in (1_000_000, *[10] * 63):
        simulation.send(length=length)
    simulation.run(1)

    assert len(simulation.batches[0][1]) <= 4


requests = st.fixed_dictionaries(
    {
        "rows": st.sampled_from([1, 1, 2, 5, 30]),
        "length": st.integers(1, 10),
        "mode": st.integers(0, 1),
        "priority": st.integers(0, 2),
        "timeout_ms": st.sampled_from([None, None, 5, 40, 1000]),
        "patience_ms": st.sampled_from([None, None, 15]),
    }
)


@settings(max_examples=150, deadline=None)
@given(
    traffic=st.lists(st.tuples(st.sampled_from([0, 0, 2, 20]), requests), max_size=30),
    mixing=st.sampled_from([{}, {"pad": {"x": 0}}, {"ragged": "n"}]),
    options=st.fixed_dictionaries(
        {
            "max_batch_elements": st.sampled_from([None, 25]),
            "allowed_batch_sizes": st.sampled_from([(), (2, 4, 8)]),
            "batch_timeout_micros": st.sampled_from([None, 3000]),
            "workers": st.integers(1, 3),
        }
    ),
)
def test_any_traffic_ends_within_the_limits(traffic, mixing, options):
    simulation = Simulation(3, 0.1, model=signature(**mixing), max_batch_size=8, **options)
    for gap_ms, request in traffic:
        simulation.run(gap_ms * MS).send(**request)
    simulation.run(30)

    for call, (_, request) in zip(simulation.calls, traffic, strict=True):
        assert call.outcome == "ok" or (
            call.outcome != "waiting" and (request["timeout_ms"] or request["patience_ms"])
        )
    computed = Counter()
    for request in (request for _, batch in simulation.batches for request in batch):
        computed[request.id] += request.layout.rows
    assert all(rows <= traffic[id - 1][1]["rows"] for id, rows in computed.items())
    for _, batch in simulation.batches:
        assert len({request.layout.key for request in batch}) == 1
        assert sum(request.layout.rows for request in batch) <= 8
        assert simulation.scheduler.packer.size(batch) <= (options["max_batch_elements"] or 80)
    queue = simulation.scheduler.queue
    assert (queue.rows, queue.nbytes, queue.flows) == (0, 0, {})
