"""Models that take one example at a time, and async ones. Requests sent together share a batch."""

import asyncio

import numpy as np
import pytest

import unbatch

SHARED = {"batch_timeout_micros": 2000}  # or rows would go one by one until their cost is known


async def together(engine, *inputs):
    return await asyncio.gather(*(engine.infer(each) for each in inputs), return_exceptions=True)


async def test_each_call_gets_one_example_at_its_own_size():
    @unbatch.model(
        inputs={"image": "int32[h,batch,w]", "words": "str[n]", "offset": "int32", "name": "bytes"},
        outputs={"flipped": "int32[w,h]", "seen": "str", "long": "str[found]", "calls": "int64[1]"},
        defaults={"offset": 10},
        per_row=True,
    )
    class Describe:
        def __init__(self):
            self.calls = np.zeros(1, np.int64)

        def __call__(self, image, words, offset, name, *, least: int = 2):
            self.calls += 1  # the same array every time
            return {
                "flipped": image.T + offset,
                "seen": f"{image.shape} {image.flags.c_contiguous} {words} {offset!r} {name}",
                "long": [word for word in words if len(word) >= least],
                "calls": self.calls,
            }

    async with unbatch.Engine(Describe, **SHARED) as engine:
        one, two = await together(
            engine,
            {"image": [[1, 2, 3]], "words": ["a"], "name": b"x"},
            {"image": [[[1], [2]], [[3], [4]]], "words": [["bb", "c"], ["dd", "ee"]], "name": [b"y", b"z"]},
        )

    assert one.batch_size == 3
    assert one["flipped"].tolist() == [[11], [12], [13]]
    assert one["seen"].item() == "(1, 3) True ['a'] np.int32(10) b'x'"
    assert one["long"].tolist() == []
    assert two["flipped"].tolist() == [[[11, 13]], [[12, 14]]]
    assert two["seen"][1] == "(2, 1) True ['dd', 'ee'] np.int32(10) b'z'"
    assert two["long"].tolist() == [["bb", ""], ["dd", "ee"]]
    assert [one["calls"].tolist(), two["calls"].tolist()] == [[1], [[2], [3]]]  # so no row was made up


def act(x):
    if x == -1:
        raise unbatch.InvalidArgument("No negatives.")
    if x == -2:
        raise KeyError("oops")
    return [x, x] if x == -3 else x


async def act_later(x):
    await asyncio.sleep(0)
    if x == -4:
        raise asyncio.CancelledError
    return act(x)


@pytest.mark.parametrize("function", [act, act_later])
async def test_a_row_s_failure_is_its_own_request_s(function):
    model = unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"}, per_row=True)(function)
    async with unbatch.Engine(model, **SHARED) as engine:
        good, refused, raised, misshapen, cancelled = await together(
            engine, *({"x": x} for x in (7, -1, -2, -3, -4))
        )

    assert good["y"] == 7
    assert repr(refused) == "InvalidArgument('No negatives.')"
    assert isinstance(raised, unbatch.ModelError) and "KeyError: 'oops'" in str(raised)
    assert "Output 'y' (int64) has shape [2], but must be []" in str(misshapen)
    assert "was cancelled" in str(cancelled) if function is act_later else cancelled["y"] == -4


async def test_a_bad_row_is_named_and_nothing_runs_twice():
    @unbatch.model(inputs={"x": "int64"}, outputs={"calls": "int64"}, per_row=True, allowed_batch_sizes=[8])
    class Counter:
        calls = 0

        def __call__(self, x):
            self.calls += 1
            act(x)
            return self.calls

    async with unbatch.Engine(Counter, **SHARED) as engine:
        first = await engine.infer({"x": 0})
        before, refused, raised, after = await together(
            engine, {"x": 0}, {"x": [0, -1, -2]}, {"x": [-2, 0]}, {"x": [0]}
        )
        last = await engine.infer({"x": 0})
        with pytest.raises(unbatch.InvalidArgument, match=r"^Row 21: No negatives"):
            await engine.infer({"x": [0] * 21 + [-1, 0]})

    assert [each["calls"].item() for each in (first, before, after, last)] == [1, 2, 8, 9]
    assert str(refused) == "Row 1: No negatives."
    assert str(raised) == "The model failed on this request. Row 0: KeyError: 'oops'"


async def test_a_worker_that_comes_to_fail_every_row_is_replaced(monkeypatch):
    monkeypatch.setattr("unbatch.workers.model_worker._MOST_HOLD_S", 30)  # however slow a probe is

    @unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"}, per_row=True)
    class Fragile:
        is_broken = False

        def __call__(self, x):
            self.is_broken |= x < 0
            assert not self.is_broken
            return x

    async with unbatch.Engine(Fragile) as engine:
        outcomes = [(await together(engine, {"x": x}))[0] for x in (1, -1, *[1] * 8)]

    assert [isinstance(each, Exception) for each in outcomes] == [False, *[True] * 7, False, False]


async def test_async_rows_run_concurrently_on_the_loop_that_made_the_model():
    @unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"}, per_row=True)
    class Meet:
        def __init__(self):
            self.loop, self.barrier = asyncio.get_running_loop(), asyncio.Barrier(4)

        async def __call__(self, x):
            assert asyncio.get_running_loop() is self.loop
            await asyncio.wait_for(self.barrier.wait(), 30)
            return x * 2

    async with unbatch.Engine(Meet, **SHARED) as engine:
        for _ in range(2):
            results = await together(engine, *({"x": x} for x in range(4)))
            assert [result["y"] for result in results] == [0, 2, 4, 6]


async def test_a_batched_model_may_be_async():
    @unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"})
    async def double(x):
        await asyncio.sleep(0)
        return x * 2

    assert asyncio.iscoroutinefunction(double) and await double(2) == 4
    async with unbatch.Engine(double) as engine:
        results = await together(engine, {"x": [1, 2]}, {"x": [3]})
    assert [(result["y"].tolist(), result.batch_size) for result in results] == [([2, 4], 3), ([6], 3)]
