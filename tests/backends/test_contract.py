"""What every backend must do."""

import asyncio

import numpy as np
import pytest

import unbatch
from unbatch.backends import open_backend

NUMERIC_TYPES = ["bool", "uint8", "uint64", "int8", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("shape", [(3, 2), (0, 2), (2, 0)])
def test_arrays_make_the_round_trip(backend, shape):
    opened = open_backend(backend, worker_index=3)
    for dtype in NUMERIC_TYPES:
        array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
        on_device = opened.to_device(array)

        assert isinstance(on_device, opened.xp.ndarray)
        np.testing.assert_array_equal(opened.to_host(on_device), array, strict=True)
        np.testing.assert_array_equal(opened.to_host(on_device[:, ::-1]), array[:, ::-1], strict=True)
    assert opened.to_host("text") == "text"
    assert opened.recover()


async def test_a_model_gets_and_returns_the_backends_arrays(backend):
    @unbatch.model(
        inputs={"x": "float32[n]", "tag": "str"},
        outputs={"y": "float32[n]", "length": "int64", "first": "float32[k]", "same_tag": "str"},
        pad={"x": 0},
    )
    class AddOne:
        def __init__(self, xp):
            self.xp, self.one = xp, xp.asarray(np.ones(1))

        def __call__(self, x, tag, lengths):
            assert isinstance(x, self.xp.ndarray) and isinstance(lengths, self.xp.ndarray)
            first = [x[row, :1] for row in range(x.shape[0])]
            return {"y": x + self.one, "length": lengths, "first": first, "same_tag": tag}

    async with unbatch.Engine(AddOne, backend=backend) as engine:
        results = await asyncio.gather(*(engine.infer({"x": [n] * n, "tag": str(n)}) for n in (1, 2, 3)))

    for n, result in enumerate(results, 1):
        assert {name: array.tolist() for name, array in result.items()} == {
            "y": [n + 1] * n,
            "length": n,
            "first": [n],
            "first_lengths": 1,
            "same_tag": str(n),
        }
        assert result.batch_size == 3


async def test_each_tensor_is_transferred_once_per_batch():
    @unbatch.model(inputs={"a": "int8[2]", "b": "int8[2]"}, outputs={"rows": "int8[k]", "transfers": "str"})
    class Counter:
        def __init__(self, xp):
            self.transfers = xp.transfers

        def __call__(self, a, b):
            rows = range(a.shape[0])
            return {
                "rows": [(a + b)[row] for row in rows],
                "transfers": [" ".join(self.transfers) for _ in rows],
            }

    request = {"a": [1, 2], "b": [3, 4]}
    async with unbatch.Engine(Counter, backend="opaque") as engine:
        await asyncio.gather(*(engine.infer(request) for _ in range(5)))

        assert (await engine.infer(request))["transfers"] == "in in out in in"


async def test_an_output_may_be_anything_that_dlpack_can_read():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    @unbatch.model(inputs={"x": "int32"}, outputs={"y": "int32"})
    def wrap(x):
        return Foreign(x + 1)

    async with unbatch.Engine(wrap) as engine:
        assert (await engine.infer({"x": [1, 2]}))["y"].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("name", "message"),
    [("cupy", "NVIDIA GPU.*pip install cupy-cuda12x"), ("jax", "no backend 'jax'.*numpy, cupy, opaque")],
)
async def test_an_unavailable_backend_stops_start_up(monkeypatch, name, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(unbatch.LoadError, match=message):
        async with unbatch.Engine("unbatch.demo.digits:Digits", backend=name):
            pass
