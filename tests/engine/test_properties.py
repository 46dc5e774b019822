"""What must hold for any traffic. The real Dispatcher runs seeded traffic on the virtual clock."""

import asyncio
import random
from collections import defaultdict

import numpy as np
import pytest

from tests.support.simulation import MS, Simulation, signature, values_in
from tests.support.virtual_clock import run_virtually
from unbatch import ops
from unbatch.workers.messages import Cause, Failure


@pytest.mark.parametrize("seed", range(30))
def test_under_a_batch_timeout_the_dispatcher_and_the_batch_op_form_the_same_batches(seed):
    rng = random.Random(seed)
    max_rows, timeout_micros = rng.choice([4, 8, 64]), rng.choice([1500, 7500])
    sizes = [1, 1, 2, 3, max_rows // 2, max_rows - 1, max_rows]
    # Arrivals fall on whole milliseconds, some together, and so never just as a timeout ends.
    arrivals = [(rng.choice([0, 0, 1, 2, 9]) * MS, rng.choice(sizes)) for _ in range(60)]

    async def through_the_op():
        batch = ops.Batch(
            num_batch_threads=1,
            max_batch_size=max_rows,
            batch_timeout_micros=timeout_micros,
            max_enqueued_batches=99,
        )
        formed, calls = [], []

        async def call(id, rows):
            (ids,), _, _ = await batch(np.full(rows, id))
            if len(ids):
                formed.append((asyncio.get_running_loop().time(), list(dict.fromkeys(ids.tolist()))))

        for id, (gap_s, rows) in enumerate(arrivals, 1):
            if gap_s:
                await asyncio.sleep(gap_s)
            calls.append(asyncio.ensure_future(call(id, rows)))
        await asyncio.gather(*calls)
        return sorted(formed, key=lambda batch: batch[1])  # callers who start together may wake in any order

    simulation = Simulation(0.0001, max_batch_size=max_rows, batch_timeout_micros=timeout_micros)
    started_at = simulation.now
    for gap_s, rows in arrivals:
        (simulation.run(gap_s) if gap_s else simulation).send(rows=rows)
    simulation.run(1)

    times, ids = zip(*run_virtually(through_the_op()), strict=True)
    assert [[request.id for request in batch] for _, batch in simulation.batches] == list(ids)
    assert [start - started_at for start, _ in simulation.batches] == pytest.approx(times, abs=0.01 * MS)


def rough_traffic(seed):
    """About twice a model's capacity for 0.3 s, in requests of every kind. Some raise or crash."""
    rng = random.Random(seed)
    simulation = Simulation(
        5,
        0.1,
        model=signature(**rng.choice([{}, {"pad": {"x": 0}}])),
        workers=rng.choice([1, 2]),
        allowed_batch_sizes=rng.choice([(), (), (2, 4, 8)]),
        max_batch_size=8,
        max_queued_rows=rng.choice([60, 1000]),
        batch_timeout_micros=rng.choice([None, None, 3000]),
    )
    causes = {-1: Cause.RAISED, -2: Cause.CRASHED, -3: Cause.OUT_OF_MEMORY}
    simulation.workers.restart_s = 20 * MS
    simulation.failure_of = lambda requests: (
        (cause := causes.get(min(values_in(requests)))) and Failure(cause, "Bad.")
    )
    choices = {
        "rows": [0, 1, 1, 1, 2, 5, 7, 30],
        "length": [1, 1, 3],
        "value": [0] * 40 + [-1, -1, -2, -3],
        "priority": [0, 0, 1, 2],
        "timeout_ms": [None, 10, 40, 200],
    }
    draws = {name: lambda values=values: rng.choice(values) for name, values in choices.items()}
    return simulation.arrive(300 * simulation.settings.workers, 0.3, **draws)


def runs_by_id(simulation):
    runs = defaultdict(list)
    for start, batch in simulation.batches:
        for request in batch:
            runs[request.id].append((start, batch))
    return runs


@pytest.mark.parametrize("seed", range(30))
def test_a_503_never_follows_computation(seed):
    simulation = rough_traffic(seed)
    simulation.run(0.27 if seed % 3 == 0 else 100).dispatcher.close()
    computed = runs_by_id(simulation)

    refused_ids = [id for id, call in enumerate(simulation.calls, 1) if call.outcome == "refused"]
    assert refused_ids
    assert not computed.keys() & refused_ids
    assert not simulation.ended("waiting")


@pytest.mark.parametrize("seed", range(40))
def test_once_sharing_is_forbidden_every_answer_comes_from_a_run_whole_and_alone(seed):
    simulation = rough_traffic(seed)
    simulation.run(random.Random(seed).uniform(0, 0.25) if seed % 4 else 0)
    forbidden_at, simulation.guard.allows_sharing, simulation.guard.is_dependent = simulation.now, False, True
    simulation.run(100).at_intervals(2, 0, rows=2).run(1)
    runs, sizes = runs_by_id(simulation), simulation.settings.allowed_batch_sizes

    later = {id: call for id, call in enumerate(simulation.calls, 1) if not call.ended_at <= forbidden_at}
    assert [call.outcome for call in simulation.calls[-2:]] == ["ok", "ok"]
    for id, call in later.items():
        assert call.outcome != "waiting"
        if call.outcome == "ok" and call.rows:
            _, last_batch = runs[id][-1]
            assert [request.layout.rows for request in last_batch] == [call.rows]
            assert not sizes or call.rows in sizes  # or else it had filler
        elif call.outcome in ("invalid", "too large"):
            assert "rows" in str(call.error)


@pytest.mark.parametrize("lucky_size", [2, 3, 4, 8])
@pytest.mark.parametrize("callers", [5, 9, 16, 33])
def test_a_model_that_fails_when_batched_except_at_one_size_has_no_retry_of_that_size_believed(
    lucky_size, callers
):
    simulation = Simulation(5)
    simulation.failure_of = lambda batch: (
        None if len(batch) in (1, lucky_size) else Failure(Cause.RAISED, "Bad.")
    )
    simulation.at_intervals(callers, 0).run(10)

    assert simulation.outcomes() == {"ok": callers}
    for call, (_, runs) in zip(simulation.calls, sorted(runs_by_id(simulation).items()), strict=True):
        started_at, batch = runs[-1]
        assert (len(batch), call.ended_at > started_at) == (1, True)
