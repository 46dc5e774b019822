"""A polite caller beside one who sends all that it can. A batch takes 20 ms."""

import itertools
import random
from collections import Counter

import pytest

from tests.support.simulation import Simulation


def floods():
    number, choose = itertools.count(2).__next__, random.Random(0).randint
    return {
        "full batches, most urgent": (2, {"rows": 64, "priority": 1}),
        "endless rows, least urgent": (1, {"rows": 100_000, "priority": 255}),
        "every priority": (60, {"rows": 64, "priority": lambda: choose(1, 255)}),
        "full batches": (200, {"rows": 64}),
        "distinct parameters": (200, {"mode": number}),
        "distinct shapes": (200, {"length": number}),
        "the same 200 parameters": (200, {"mode": lambda: 1 + number() % 200}),
        "one request that raises": (64, {"value": -1}),
        "varied requests that raise": (64, {"value": lambda: -number()}),
    }


@pytest.mark.parametrize("timeout_ms", [None, 1000])
@pytest.mark.parametrize("name", floods())
def test_a_polite_caller_is_answered_within_a_second(name, timeout_ms):
    callers, request = floods()[name]
    simulation = Simulation(20).fail_on_negative_values().loop(callers, "flood", **request).run(1)
    simulation.at_intervals(50, 100, "polite", timeout_ms=timeout_ms).run(6)

    assert sum(call.latency_s < 1 for call in simulation.ended("ok", "polite")) >= 48


def time_shares(simulation):
    """By the tag of each batch's leader."""
    spent_s = Counter()
    for (start, batch), (end, _) in itertools.pairwise(simulation.batches):
        spent_s[batch[0].body_id] += end - start
    return {tag: seconds / spent_s.total() for tag, seconds in spent_s.items()}


@pytest.mark.parametrize("others_extra_s", [0, 0.1])
def test_the_most_urgent_keep_most_of_the_time_and_nobody_gets_none(others_extra_s):
    simulation = Simulation(20, max_batch_size=4)
    simulation.extra_s = lambda requests: others_extra_s * (requests[0].priority != 1)
    for priority in (1, 2, 3, 0):
        simulation.loop(3, str(priority), rows=4, priority=priority)
    shares = time_shares(simulation.run(12))

    assert 0.87 < shares.pop("1") < 0.93
    assert len(shares) == 3
    assert min(shares.values()) > 0.01


def test_retries_pay_from_the_share_of_their_own_priority():
    simulation = Simulation(20, max_batch_size=4).fail_on_negative_values()
    simulation.loop(3, "urgent", rows=4, priority=1).loop(16, "raises", value=-1).run(10)

    assert time_shares(simulation)["urgent"] > 0.87
    assert simulation.ended("failed", "raises")


def test_a_flood_of_urgent_retries_leaves_a_share_for_the_rest():
    number = itertools.count(1).__next__
    simulation = (
        Simulation(20).fail_on_negative_values().loop(500, value=lambda: -number(), priority=1).run(1)
    )
    simulation.at_intervals(20, 200, "polite", mode=1).run(5)

    assert simulation.outcomes("polite") == {"ok": 20}
    assert simulation.mean_latency_s("polite") < 0.3


def test_pieces_of_a_less_urgent_request_do_not_lengthen_urgent_batches():
    simulation = Simulation(3, 0.3).loop(1, "bulk", rows=100_000).loop(4, "urgent", priority=1).run(1)
    urgent_batches = [batch for _, batch in simulation.batches if batch[0].body_id == "urgent"]

    assert {request.body_id for batch in urgent_batches for request in batch} == {"urgent"}
