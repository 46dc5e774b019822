"""The worked example of docs/scheduling.md."""

from functools import partial

import pytest

from tests.support.simulation import MS, Simulation


def test_the_timeline_is_what_the_scheduler_does():
    simulation = Simulation(10, 5, max_batch_size=4)
    for rows in [1, 2, 3, 4] * 10:  # so that it learns the cost
        simulation.send(rows=rows)
        simulation.run(0.2)
    start = simulation.now

    for name, at_ms in {"A": 0, "B": 2, "C": 4, "D": 6, "E": 8, "F": 10, "G": 20, "H": 30}.items():
        simulation.after(at_ms * MS, partial(simulation.send, name, timeout_ms=20 if name == "G" else None))
    simulation.run(1)

    replies_ms = {call.tag: (call.ended_at - start) / MS for call in simulation.calls if call.tag}
    expected_ms = {"A": 15, "G": 20, **dict.fromkeys("BCDE", 45), **dict.fromkeys("FH", 65)}
    assert replies_ms == pytest.approx(expected_ms, rel=0.02)
    assert [call.tag for call in simulation.ended("refused")] == ["G"]
