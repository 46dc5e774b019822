"""A model comes back from a worker that has gone bad, and from a replacement that won't start."""

import asyncio
import gc
import os
import resource
import time

import psutil
import pytest

import unbatch
from tests.support.serving import LONGEST_STALL_S
from unbatch.workers import model_worker, pool

NUMBERS = {"inputs": {"x": "int64"}, "outputs": {"y": "int64"}, "check_independence": False}
BAD, FATAL = -1, -2


@pytest.fixture(autouse=True)
def _replies_wait_for_probes(monkeypatch):
    """However slow the machine makes them."""
    monkeypatch.setattr(model_worker, "_MOST_HOLD_S", 30)


def served(engine):
    (model,) = engine._repository.models.values()
    return model


async def outcomes(engine, *values):
    answers = await asyncio.gather(*(engine.infer({"x": value}) for value in values), return_exceptions=True)
    return [answer.status if isinstance(answer, Exception) else answer["y"].item() for answer in answers]


@unbatch.model(**NUMBERS)
class Wears:
    def __init__(self, *, batches: int = 10**9):
        self.batches_left = batches

    def __call__(self, x):
        if self.batches_left <= 0:
            raise RuntimeError("worn out")
        if BAD in x:
            raise ValueError("bad")
        self.batches_left -= 1
        return x


async def test_a_worker_that_fails_what_it_passed_is_replaced_and_no_caller_notices():
    async with unbatch.Engine(Wears, init={"batches": 20}) as engine:
        for value in range(0, 50, 2):
            assert await outcomes(engine, value, value + 1) == [value, value + 1]

        assert served(engine).stats.worker_restarts == 1


async def test_bad_inputs_never_cause_a_replacement_even_if_the_model_refuses_to_repeat_itself(monkeypatch):
    monkeypatch.setattr(model_worker, "_LEAST_TRUST_S", 0)
    seen = set()

    @unbatch.model(**NUMBERS)
    def once_each(x):
        if BAD in x:
            raise ValueError("bad")
        if seen & set(x):
            raise ValueError("seen before")
        seen.update(x)
        return x

    async with unbatch.Engine(once_each) as engine:
        assert await outcomes(engine, 1) == [1]
        for _ in range(30):
            assert await outcomes(engine, BAD, BAD) == [500, 500]

        assert served(engine).stats.worker_restarts == 0


async def test_a_worker_that_breaks_on_its_first_batch_is_replaced():
    """Only one worker runs the start-up check, so the other has passed nothing yet."""

    @unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"})
    class Breakable:
        is_broken = False

        def __call__(self, x):
            self.is_broken |= -12345 in x
            assert not self.is_broken
            return x

    async with unbatch.Engine(Breakable, workers=2) as engine:
        for value, outcome in [(-12345, 500), (0, 0), (1, 1), (2, 2), (3, 3)]:
            assert await outcomes(engine, value) == [outcome]


async def test_a_slow_probe_does_not_pass_for_a_hang_and_the_worker_returns_to_service(tmp_path):
    hold = tmp_path / "hold"

    @unbatch.model(**NUMBERS)
    def slow_when_held(x):
        assert BAD not in x
        while hold.exists():
            time.sleep(0.002)
        return x

    async with unbatch.Engine(slow_when_held, max_compute_micros=LONGEST_STALL_S * 10**6) as engine:
        assert await outcomes(engine, 1) == [1]
        hold.touch()
        assert await outcomes(engine, BAD) == [500]
        assert served(engine).workers.idle_count == 0
        hold.unlink()

        assert await outcomes(engine, 2) == [2]
        assert (served(engine).workers.idle_count, served(engine).stats.worker_restarts) == (1, 0)


async def test_a_model_with_side_effects_never_runs_a_request_again(tmp_path):
    @unbatch.model(**NUMBERS, isolate_failures=False, example={"x": [0]})
    def charges(x):
        with (tmp_path / "charged").open("a") as charged:
            print(*x, file=charged)
        if FATAL in x:
            os._exit(1)
        assert BAD not in x
        return x

    async with unbatch.Engine(charges) as engine:
        for value, outcome in [(1, 1), (BAD, 500), (FATAL, 500), (2, 2)]:
            assert await outcomes(engine, value) == [outcome]

    assert [line for line in (tmp_path / "charged").read_text().split() if line != "0"] == [
        "1",
        "-1",
        "-2",
        "2",
    ]


async def test_a_replacement_that_hangs_as_it_loads_is_given_up_and_tried_again(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(pool, "_LEAST_LOAD_LIMIT_S", 0)
    monkeypatch.setattr(pool, "_LOAD_LIMIT_PER_FIRST_LOAD", 3)
    stuck = tmp_path / "stuck"

    @unbatch.model(**NUMBERS)
    class Downloads:
        def __init__(self):
            if stuck.exists():
                stuck.rename(tmp_path / f"{os.getpid()}.hung")
                time.sleep(3600)

        def __call__(self, x):
            return x

    async with unbatch.Engine(Downloads) as engine:
        stuck.touch()
        served(engine).workers.take().kill("The test ended it.")

        assert await outcomes(engine, 1) == [1]
        (hung,) = tmp_path.glob("*.hung")
        assert not psutil.pid_exists(int(hung.stem))
        assert "was given up" in caplog.text


@pytest.mark.parametrize("spare", [1, 3, 5, 7])
async def test_a_process_that_cannot_start_leaks_no_descriptors(spare):
    gc.collect()  # or earlier tests' sockets might close meanwhile
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    before, taken = psutil.Process().num_fds(), [os.dup(0) for _ in range(spare)]
    resource.setrlimit(resource.RLIMIT_NOFILE, (taken[-1] + 1, limits[1]))
    try:
        for descriptor in taken:
            os.close(descriptor)
        with pytest.raises(OSError, match="Too many open files"):
            model_worker.ModelWorker(threads=1)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    assert psutil.Process().num_fds() == before


async def test_the_loop_runs_on_while_a_dying_worker_lingers(monkeypatch):
    worker, has_closed = model_worker.ModelWorker(threads=1), asyncio.Event()
    worker.on_exit, ending = has_closed.set, asyncio.create_task(worker.wait())
    with monkeypatch.context() as lingering:
        lingering.setattr(worker._process, "poll", lambda: None)
        worker.kill("The test ended it.")
        await has_closed.wait()
        await asyncio.sleep(0.01)
        assert not ending.done()

    assert (await ending).message == "The test ended it."
