"""Unbatch and UnbatchGrad, beyond what the recorded cases show."""

import asyncio
import weakref

import numpy as np
import pytest

from tests.support.virtual_clock import live_timers, now_ms, on_virtual_clock, sleep_until, started
from unbatch.ops import DeadlineExceeded, InvalidArgument, Unbatch, UnbatchGrad

INDEX = [[1, 0, 2], [2, 2, 3]]
NO_INDEX = np.zeros((0, 3), np.int64)
NO_ROWS = np.zeros(0)


@pytest.mark.parametrize(("leader_at_ms", "follower_at_ms"), [(0, 99.9), (99.9, 0)])
@on_virtual_clock
async def test_the_two_sides_meet_just_inside_the_timeout(leader_at_ms, follower_at_ms):
    batch = np.array([10, 11, 20])

    leader, follower = await arrive(batch, leader_at_ms, follower_at_ms)

    assert (leader.tolist(), follower.tolist()) == ([20], [10, 11])
    assert np.shares_memory(leader, batch) and np.shares_memory(follower, batch)
    assert live_timers() == []


@pytest.mark.parametrize(("leader_at_ms", "follower_at_ms"), [(0, 100.1), (100.1, 0)])
@on_virtual_clock
async def test_the_two_sides_miss_just_outside_the_timeout(leader_at_ms, follower_at_ms):
    leader, follower = await arrive(np.array([10, 11, 20]), leader_at_ms, follower_at_ms)

    assert leader.tolist() == [20]
    assert isinstance(follower, DeadlineExceeded)


async def arrive(batch, leader_at_ms, follower_at_ms):
    unbatch = Unbatch(timeout_micros=100_000)

    async def call(at_ms, *arguments):
        await sleep_until(at_ms)
        return await unbatch(*arguments)

    return await asyncio.gather(
        call(leader_at_ms, batch, INDEX, 2),
        call(follower_at_ms, NO_ROWS, NO_INDEX, 1),
        return_exceptions=True,
    )


@on_virtual_clock
async def test_unclaimed_rows_free_their_batch_each_at_its_own_time():
    unbatch = Unbatch(timeout_micros=100_000)
    batches = []
    for at_ms in (0, 50):
        await sleep_until(at_ms)
        batch = np.arange(2)
        batches.append(weakref.ref(batch))
        await unbatch(batch, [[at_ms, 0, 1], [-1, 1, 2]], -1)
        del batch

    for at_ms, still_held in [(99, 2), (101, 1), (149, 1), (151, 0)]:
        await sleep_until(at_ms)
        assert sum(batch() is not None for batch in batches) == still_held


@on_virtual_clock
async def test_a_cancelled_follower_may_ask_again():
    unbatch = Unbatch(timeout_micros=100_000)
    (await started(unbatch(NO_ROWS, NO_INDEX, 1))).cancel()

    await unbatch([10, 11, 20], INDEX, 2)

    assert (await unbatch(NO_ROWS, NO_INDEX, 1)).tolist() == [10, 11]


@pytest.mark.parametrize(
    ("index", "id", "message"),
    [([[1.0, 0, 1]], 1, "batch_index must be integers"), ([[1, 0, 1]], 1.0, "id must be an integer")],
)
@on_virtual_clock
async def test_ids_and_indexes_must_be_integers(index, id, message):
    with pytest.raises(InvalidArgument, match=message):
        await Unbatch(timeout_micros=0)([5], index, id)


@on_virtual_clock
async def test_the_wait_for_gradients_ends_at_the_timeout():
    with pytest.raises(DeadlineExceeded):
        await UnbatchGrad(timeout_micros=100_000)(np.zeros(3), INDEX, [1.0], 2)

    assert now_ms() == 100


@pytest.mark.parametrize(
    ("follower_grad", "message"), [([1.0], "id 1 has 1 rows"), ([[1.0], [2.0]], "must be alike")]
)
@on_virtual_clock
async def test_a_gradient_that_does_not_fit_fails_the_collection(follower_grad, message):
    unbatch_grad = UnbatchGrad()
    await unbatch_grad(NO_ROWS, NO_INDEX, follower_grad, 1)

    with pytest.raises(InvalidArgument, match=message):
        await unbatch_grad(np.zeros(3), INDEX, [3.0], 2)


@on_virtual_clock
async def test_ids_stay_taken_while_their_batch_is_collected():
    unbatch_grad = UnbatchGrad()
    leader = await started(unbatch_grad(np.zeros(3), [[1, 0, 1], [2, 1, 2], [3, 2, 3]], [3.0], 3))
    await unbatch_grad(NO_ROWS, NO_INDEX, [1.0], 1)

    for id in (1, 3):
        with pytest.raises(InvalidArgument, match="given already"):
            await unbatch_grad(NO_ROWS, NO_INDEX, [9.0], id)
    with pytest.raises(InvalidArgument, match="Another batch"):
        await unbatch_grad(np.zeros(2), [[2, 0, 1], [4, 1, 2]], [9.0], 4)

    await unbatch_grad(NO_ROWS, NO_INDEX, [2.0], 2)
    assert (await leader).tolist() == [1, 2, 3]


@on_virtual_clock
async def test_a_cancelled_collection_frees_its_ids():
    unbatch_grad = UnbatchGrad()
    leader = await started(unbatch_grad(np.zeros(3), INDEX, [9.0], 2))
    leader.cancel()
    await asyncio.wait([leader])
    assert live_timers() == []

    await unbatch_grad(NO_ROWS, NO_INDEX, [1.0, 2.0], 1)
    assert (await unbatch_grad(np.zeros(3), INDEX, [3.0], 2)).tolist() == [1, 2, 3]
