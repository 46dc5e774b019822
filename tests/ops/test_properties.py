"""Laws that hold for any shapes, and under any order of arrival, timeout and cancellation."""

import asyncio
import gc
import weakref
from dataclasses import dataclass

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from tests.support.virtual_clock import live_timers, run_virtually, sleep_until
from unbatch import ops

seeded = settings(max_examples=100)

dtypes = st.sampled_from(["bool", "uint8", "int64", "float16", "float32", "U3"])
tensors = arrays(dtypes, array_shapes(min_side=0, max_side=4, max_dims=3))


@st.composite
def tensors_and_lengths(draw):
    lengths = draw(st.lists(st.integers(0, 4), min_size=1, max_size=6))
    row_shape = draw(array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))
    return draw(arrays(dtypes, (sum(lengths), *row_shape))), lengths


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def is_view_of(piece, whole):
    return piece.size == 0 or np.shares_memory(piece, whole)


@seeded
@given(tensors, st.data())
def test_stack_undoes_unstack(tensor, data):
    axis = data.draw(st.integers(-tensor.ndim, tensor.ndim - 1))

    slices = ops.unstack(tensor, axis=axis)

    assert len(slices) == tensor.shape[axis]
    assert all(is_view_of(piece, tensor) for piece in slices)
    if slices:
        assert_same(ops.stack(slices, axis), tensor)


@seeded
@given(tensors_and_lengths())
def test_concat_undoes_split(tensor_and_lengths):
    tensor, lengths = tensor_and_lengths
    array = ops.TensorArray(tensor.dtype, len(lengths), clear_after_read=False)

    array.split(tensor, lengths)

    assert all(is_view_of(array.read(index), tensor) for index in range(array.size()))
    assert_same(array.concat().value, tensor)
    assert array.concat().lengths.tolist() == lengths


@seeded
@given(tensors_and_lengths(), st.sampled_from([None, [8], [2, 5, 8]]))
def test_unbatch_undoes_batch_and_unbatch_grad_undoes_unbatch(tensor_and_lengths, allowed_batch_sizes):
    tensor, lengths = tensor_and_lengths
    batch = ops.Batch(max_batch_size=8, allowed_batch_sizes=allowed_batch_sizes)
    unbatch, unbatch_grad = ops.Unbatch(timeout_micros=1000), ops.UnbatchGrad()

    async def round_trip(request):
        (batched,), index, id = await batch(request)
        unbatched = await unbatch(batched, index, id)
        assert_same(unbatched, request)

        padding_zeroed = batched.copy()
        padding_zeroed[index[-1, 2] if len(index) else 0 :] = np.zeros((), tensor.dtype)
        assert_same(await unbatch_grad(batched, index, unbatched, id), padding_zeroed)

    async def all_callers():
        await asyncio.gather(*map(round_trip, np.split(tensor, np.cumsum(lengths)[:-1])))

    run_virtually(all_callers())


@dataclass
class Caller:
    rows: int
    arrives_at_ms: int
    cancelled_at_ms: int | None
    cancelled_after_turns: int  # of the loop, to land between a delivery and the waking that it causes


# Few distinct times, so that arrivals, timeouts and cancellations often coincide.
times_ms = st.sampled_from([0, 10, 20, 30, 40])
crowds = st.lists(
    st.builds(Caller, st.integers(0, 4), times_ms, st.none() | times_ms, st.integers(0, 3)),
    min_size=1,
    max_size=8,
)


async def play(crowd, call, tracked):
    """Each caller's outcome: "answered" with its own rows doubled, "cancelled", or its error's name."""

    async def arrive(number, caller):
        await sleep_until(caller.arrives_at_ms)
        request = np.arange(caller.rows) + 100 * number
        tracked.append(weakref.ref(request))
        try:
            assert_same(await call(request), request * 2)
        except (ops.DeadlineExceeded, ops.Unavailable) as error:
            return type(error).__name__
        return "answered"

    async def supervise(number, caller):
        task = asyncio.create_task(arrive(number, caller))
        if caller.cancelled_at_ms is not None:
            await sleep_until(caller.cancelled_at_ms)
            for _ in range(caller.cancelled_after_turns):
                await asyncio.sleep(0)
            task.cancel()
        await asyncio.wait([task])
        assert not task.cancelled() or caller.cancelled_at_ms is not None
        return "cancelled" if task.cancelled() else task.result()

    # The virtual loop fails if anyone is left waiting, and logs a future that is ended twice.
    outcomes = await asyncio.gather(*(supervise(*numbered) for numbered in enumerate(crowd)))

    await asyncio.sleep(1)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert live_timers() == []
    if any(tensor() is not None for tensor in tracked):
        gc.collect()  # It is slow, and only a traceback's cycles need it.
    assert all(tensor() is None for tensor in tracked)
    return set(outcomes)


@seeded
@given(crowds, st.sampled_from([0, 10, 20]), st.sampled_from([0, 10, 30]))
def test_each_caller_of_batch_and_unbatch_ends_and_nothing_remains(crowd, batch_timeout_ms, compute_ms):
    batch = ops.Batch(
        max_batch_size=6, allowed_batch_sizes=[3, 6], batch_timeout_micros=batch_timeout_ms * 1000
    )
    unbatch = ops.Unbatch(timeout_micros=20_000)
    tracked = []

    async def call(request):
        (batched,), index, id = await batch(request)
        if len(index) and compute_ms:
            await asyncio.sleep(compute_ms / 1000)
        doubled = batched * 2
        tracked.extend([weakref.ref(batched), weakref.ref(doubled)])
        return await unbatch(doubled, index, id)

    outcomes = run_virtually(play(crowd, call, tracked))

    # Whoever is cancelled inside the operations, the others get their rows.
    assert outcomes <= {"answered", "cancelled", "DeadlineExceeded" if compute_ms else "answered"}


@seeded
@given(
    crowds,
    st.fixed_dictionaries(
        {
            "batch_timeout_micros": st.sampled_from([0, 10_000, 20_000]),
            "num_batch_threads": st.integers(1, 2),
            "max_enqueued_batches": st.sampled_from([2, 100]),
            "batch_padding_policy": st.sampled_from(["PAD_UP", "BATCH_DOWN"]),
        }
    ),
    st.booleans(),
)
def test_each_caller_of_a_batch_function_ends_and_nothing_remains(crowd, options, splits):
    sizes = [1, 3] if splits else [2, 4]
    tracked, running = [], set()

    @ops.batch_function(
        max_batch_size=4, allowed_batch_sizes=sizes, enable_large_batch_splitting=splits, **options
    )
    async def double(x):
        tracked.append(weakref.ref(x))
        running.add(id(x))
        assert len(x) in (0, *sizes)
        assert len(running) <= options["num_batch_threads"]
        await asyncio.sleep(0.01)
        running.remove(id(x))
        x *= 2
        return x

    outcomes = run_virtually(play(crowd, double, tracked))

    queue_may_fill = options["max_enqueued_batches"] == 2
    assert outcomes <= {"answered", "cancelled", "Unavailable" if queue_may_fill else "answered"}
