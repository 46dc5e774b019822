import asyncio
import contextvars
import gc
import threading
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uvloop

import unbatch
from tests.support.virtual_clock import now_ms, on_virtual_clock, sleep_until, started
from unbatch.ops import FailedPrecondition, InvalidArgument, batch_function

Pair = namedtuple("Pair", ["first", "second"])


@unbatch.batch_function
def batch_size(x):
    """Tells each row how many it was batched with."""
    return np.full(len(x), len(x))


async def answers(function, *requests):
    return [reply.tolist() for reply in await asyncio.gather(*map(function, requests))]


def slow_echo(**options):
    batches = []

    @batch_function(**options)
    async def echo(x):
        batches.append(x.tolist())
        await asyncio.sleep(0.1)
        return x

    return echo, batches


def test_the_function_keeps_its_name_and_docstring():
    assert batch_size.__name__ == "batch_size"
    assert batch_size.__doc__ == "Tells each row how many it was batched with."


def test_one_function_serves_one_loop_after_another():
    for run in (asyncio.run, uvloop.run, asyncio.run):
        assert run(answers(batch_size, [0], [0, 0])) == [[3], [3, 3]]


def test_loops_on_different_threads_keep_their_batches_apart():
    both_running = threading.Barrier(2, timeout=10)

    @batch_function(name="on_two_threads")
    def total(x):
        both_running.wait()
        return np.full(len(x), x.sum())

    with ThreadPoolExecutor(2) as threads:
        results = threads.map(asyncio.run, [answers(total, [1], [2]), answers(total, [10], [20])])

    assert list(results) == [[[3], [3]], [[30], [30]]]


@pytest.mark.parametrize("name", ["", "outlives_its_loop"])
def test_a_loop_that_ended_with_callers_waiting_is_forgotten(name):
    function = batch_function(np.negative, max_batch_size=2, batch_timeout_micros=60_000_000, name=name)

    async def leave_a_caller_waiting():
        await started(function([1]))
        return weakref.ref(asyncio.get_running_loop())

    first_loop = asyncio.run(leave_a_caller_waiting())

    assert asyncio.run(answers(function, [2], [3])) == [[-2], [-3]]
    gc.collect()
    assert first_loop() is None


async def test_a_blocking_function_leaves_the_loop_free():
    loop = asyncio.get_running_loop()

    @batch_function
    def needs_the_loop(x):
        loop_ran = threading.Event()
        loop.call_soon_threadsafe(loop_ran.set)
        return np.array([loop_ran.wait(timeout=10)])

    assert await answers(needs_the_loop, [0]) == [[True]]


async def test_an_object_with_an_async_call_is_awaited():
    class Negate:
        async def __call__(self, x):
            return -x

    assert await answers(batch_function(Negate()), [1], [2]) == [[-1], [-2]]


class Scaler:
    def __init__(self, factor):
        self.factor = factor
        self.batches = []

    @batch_function
    async def scale(self, x):
        self.batches.append(x.tolist())
        await asyncio.sleep(0.1)
        return x * self.factor

    @staticmethod
    @batch_function
    async def negate(x):
        return -x


@on_virtual_clock
async def test_a_method_batches_for_each_instance():
    double, triple = Scaler(2), Scaler(3)

    results = await asyncio.gather(answers(double.scale, [1], [2]), answers(triple.scale, [1]))

    assert results == [[[2], [4]], [[3]]]
    assert (double.batches, triple.batches) == ([[1, 2]], [[1]])
    assert now_ms() == 100
    assert await answers(double.negate, [1]) == [[-1]]


@on_virtual_clock
async def test_a_method_keeps_neither_its_instance_nor_an_idle_queue():
    scaler = Scaler(2)
    await scaler.scale([1])
    scaler_alive = weakref.ref(scaler)

    del scaler
    await sleep_until(200)

    assert scaler_alive() is None
    assert Scaler.scale._batchers()._busy == {}


@pytest.mark.parametrize("allowed_batch_sizes", [[2], [4]], ids=["split", "whole"])
async def test_outputs_keep_their_structure(allowed_batch_sizes):
    @batch_function(allowed_batch_sizes=allowed_batch_sizes, enable_large_batch_splitting=True)
    def nested(x):
        return {"same": x, "pair": Pair(-x, x * 2)}

    outputs = await nested([1, 2, 3])

    assert outputs["same"].tolist() == [1, 2, 3]
    assert (outputs["pair"].first.tolist(), outputs["pair"].second.tolist()) == ([-1, -2, -3], [2, 4, 6])


async def test_the_function_may_write_to_its_input_and_callers_get_views():
    request = np.array([1, 2])

    @batch_function
    def increment(x):
        x += 1
        return x

    alone = await increment(request)
    first, second = await asyncio.gather(increment(request), increment(request))

    assert (request.tolist(), alone.tolist()) == ([1, 2], [2, 3])
    assert first.base is second.base is not None


@pytest.mark.parametrize("output", [None, ["a"], {"y": 1.0}])
async def test_an_output_that_is_not_an_array_is_refused(output):
    with pytest.raises(FailedPrecondition, match="must return an array"):
        await batch_function(lambda x: output)([1])


async def test_parts_whose_outputs_differ_in_width_are_refused():
    @batch_function(allowed_batch_sizes=[1], enable_large_batch_splitting=True)
    def as_wide_as_its_value(x):
        return np.zeros((1, x[0]))

    with pytest.raises(FailedPrecondition, match="cannot be joined"):
        await as_wide_as_its_value([1, 2])


@pytest.mark.parametrize(
    ("raised", "received"),
    [(KeyError, KeyError), (StopIteration, RuntimeError), (asyncio.CancelledError, unbatch.ModelError)],
)
async def test_an_exception_reaches_its_batch_and_spares_the_next(raised, received):
    @batch_function(max_batch_size=2)
    def fails_on_zero(x):
        if 0 in x:
            raise raised
        return x

    results = await asyncio.gather(*map(fails_on_zero, [[0], [1], [2]]), return_exceptions=True)

    assert [type(result) for result in results] == [received, received, np.ndarray]


@pytest.mark.parametrize("cancelled", [0, 1])
@on_virtual_clock
async def test_cancelling_a_caller_mid_batch_spares_the_other(cancelled):
    echo, batches = slow_echo(max_batch_size=2)
    callers = [asyncio.create_task(echo([row])) for row in (0, 1)]
    await sleep_until(50)

    callers.pop(cancelled).cancel()

    assert (await callers[0]).tolist() == [1 - cancelled]
    assert batches == [[0, 1]]


@on_virtual_clock
async def test_the_queued_parts_of_a_cancelled_request_never_run():
    echo, batches = slow_echo(allowed_batch_sizes=[1, 2], enable_large_batch_splitting=True)
    large, small = await started(echo([1, 2, 3, 4, 5])), await started(echo([6]))

    large.cancel()

    assert (await small).tolist() == [6]
    assert batches == [[1, 2], [6]]


@on_virtual_clock
async def test_a_request_with_no_rows_does_not_shorten_the_padding():
    echo, batches = slow_echo(max_batch_size=3, allowed_batch_sizes=[3])

    assert await answers(echo, np.zeros(0, int), [7]) == [[], [7]]
    assert batches == [[7, 7, 7]]


@on_virtual_clock
async def test_each_batching_queue_has_its_own_batches():
    (first, first_batches), (second, second_batches) = (
        slow_echo(shared_name="shared", batching_queue=queue) for queue in "ab"
    )

    await asyncio.gather(first([1]), second([2.5]), first([3]))

    assert (first_batches, second_batches) == ([[1, 3]], [[2.5]])


async def test_the_function_sees_no_callers_context():
    user = contextvars.ContextVar("user", default="nobody")
    user.set("the caller")

    assert await answers(batch_function(lambda x: np.array([user.get()])), [0]) == [["nobody"]]


def test_mistakes_show_when_the_function_is_decorated():
    with pytest.raises(InvalidArgument, match="options by name"):
        batch_function(8)
    with pytest.raises(InvalidArgument, match="batch_padding_policy"):
        batch_function(batch_padding_policy="MINIMIZE_TPU_COST_PER_REQUEST")
    with pytest.raises(TypeError, match="max_batch_sise"):
        batch_function(max_batch_sise=8)
