import asyncio

import numpy as np
import pytest

from tests.support.virtual_clock import live_timers, now_ms, on_virtual_clock, sleep_until, started
from unbatch.ops import Batch, InvalidArgument


def rows_of(batched):
    return batched.batched_tensors[0].tolist()


@pytest.mark.parametrize(("second_at_ms", "expected"), [(99.9, [[], [1, 2]]), (100.1, [[1], [2]])])
@on_virtual_clock
async def test_a_caller_joins_the_batch_until_the_timeout(second_at_ms, expected):
    batch = Batch(batch_timeout_micros=100_000)
    first = await started(batch([1]))
    await sleep_until(second_at_ms)

    assert [rows_of(result) for result in await asyncio.gather(first, batch([2]))] == expected


@on_virtual_clock
async def test_callers_who_start_together_share_a_batch_with_no_timeout():
    batch = Batch()

    assert [rows_of(result) for result in await asyncio.gather(batch([1]), batch([2]))] == [[], [1, 2]]


@on_virtual_clock
async def test_a_burst_of_full_batches_does_not_fill_the_queue():
    batch = Batch(max_batch_size=2, max_enqueued_batches=1)

    results = await asyncio.gather(*(batch([row]) for row in range(100)))

    assert sorted(row for result in results for row in rows_of(result)) == list(range(100))


@on_virtual_clock
async def test_a_cancelled_caller_frees_its_room():
    batch = Batch(max_batch_size=3, batch_timeout_micros=100_000)
    first, second = await started(batch([1])), await started(batch([2]))
    second.cancel()

    assert rows_of(await batch([3, 4])) == [1, 3, 4]
    assert rows_of(await first) == []
    assert now_ms() == 0


@on_virtual_clock
async def test_a_leader_cancelled_as_the_batch_closes_passes_it_on():
    batch = Batch(max_batch_size=4, batch_timeout_micros=100_000)
    first, second, leader = [await started(batch([row])) for row in (1, 2, 3)]

    # The overflow closes the batch, and this cancellation comes before anyone has woken.
    asyncio.get_running_loop().call_soon(leader.cancel)
    await batch([4, 5])

    assert leader.cancelled()
    assert rows_of(first.result()) == []
    assert rows_of(second.result()) == [1, 2]
    assert second.result().batch_index.tolist() == [[first.result().id, 0, 1], [second.result().id, 1, 2]]


@on_virtual_clock
async def test_cancelling_the_only_caller_leaves_no_timer():
    caller = await started(Batch(batch_timeout_micros=60_000_000)([1]))
    assert len(live_timers()) == 1

    caller.cancel()

    assert live_timers() == []


@on_virtual_clock
async def test_operations_with_no_name_share_nothing_but_never_repeat_an_id():
    first, second = await asyncio.gather(Batch()([1]), Batch()([2]))

    assert (rows_of(first), rows_of(second)) == ([1], [2])
    assert first.id != second.id


@on_virtual_clock
async def test_the_first_options_outlast_a_pause():
    await Batch(name="shared", batch_timeout_micros=100_000)([1])
    await Batch(name="shared", batch_timeout_micros=900_000)([1])

    assert now_ms() == 200


@on_virtual_clock
async def test_strings_of_different_widths_share_a_batch():
    batch = Batch()

    _, leader = await asyncio.gather(batch(["a"]), batch(["longer"]))

    assert rows_of(leader) == ["a", "longer"]


@on_virtual_clock
async def test_a_mismatch_names_both_layouts():
    batch = Batch(batch_timeout_micros=100_000)
    await started(batch(np.zeros((1, 2), np.float32)))

    with pytest.raises(InvalidArgument, match=r"int64\[3\] on cpu.*float32\[2\] on cpu"):
        await batch(np.zeros((1, 3), np.int64))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [((), "at least one tensor"), (([[1], [2, 3]],), "cannot be read as an array"), ((None,), "scalar None")],
)
@on_virtual_clock
async def test_what_is_not_rows_is_refused(tensors, message):
    with pytest.raises(InvalidArgument, match=message):
        await Batch()(*tensors)


@pytest.mark.parametrize(
    "option",
    [
        {"max_batch_size": 2.5},
        {"max_batch_size": True},
        {"allowed_batch_sizes": 64},
        {"num_batch_threads": "1"},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InvalidArgument, match=next(iter(option))):
        Batch(**option)


def test_batch_cannot_split_requests():
    with pytest.raises(TypeError, match="enable_large_batch_splitting"):
        Batch(enable_large_batch_splitting=True)
