"""The operations keep CuPy arrays on their device. These tests need a GPU."""

import asyncio

import numpy as np
import pytest

from unbatch import ops

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif(not cupy.cuda.is_available(), reason="There is no GPU.")


def from_device(tensor):
    assert isinstance(tensor, cupy.ndarray)
    return tensor.tolist()


async def test_batch_unbatch_and_unbatch_grad():
    batch = ops.Batch(max_batch_size=4, allowed_batch_sizes=[4])
    unbatch, unbatch_grad = ops.Unbatch(timeout_micros=10_000_000), ops.UnbatchGrad()

    async def round_trip(request):
        (batched,), index, id = await batch(cupy.array(request))
        doubled = await unbatch(batched * 2, index, id)
        return from_device(doubled), from_device(await unbatch_grad(batched, index, doubled, id))

    assert await asyncio.gather(round_trip([1]), round_trip([2, 3])) == [([2], []), ([4, 6], [2, 4, 6, 0])]


async def test_batch_function_splits_and_rejoins():
    double = ops.batch_function(lambda x: x * 2, allowed_batch_sizes=[2], enable_large_batch_splitting=True)

    assert from_device(await double(cupy.arange(3))) == [0, 2, 4]


async def test_host_and_device_rows_do_not_share_a_batch():
    batch = ops.Batch()

    first, second = await asyncio.gather(batch(cupy.zeros(1)), batch(np.zeros(1)), return_exceptions=True)

    assert from_device(first.batched_tensors[0]) == [0]
    assert isinstance(second, ops.InvalidArgument)


def test_unstack_gives_views_that_stack_rejoins():
    tensor = cupy.arange(6).reshape(2, 3)

    columns = ops.unstack(tensor, axis=-1)

    assert all(column.data.mem is tensor.data.mem for column in columns)
    assert from_device(ops.stack(columns, axis=-1)) == tensor.tolist()


def test_a_tensor_array_makes_its_zeros_beside_its_elements():
    array = ops.TensorArray(np.float64, 2, element_shape=[1])
    array.write(1, cupy.ones(1))

    assert from_device(array.concat().value) == [0, 1]
