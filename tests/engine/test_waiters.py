"""Deadlines, cancellation and the queue's bounds, while the model is held busy."""

import asyncio
import os
import time
from pathlib import Path

import numpy as np
import pytest

import unbatch
from tests.support.serving import until


@unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64", "pid": "int64"}, check_independence=False)
class Gated:
    """Records each row, then waits for a file."""

    def __init__(self, *, folder: Path):
        self.folder = folder

    def __call__(self, x):
        for row in x:
            (self.folder / f"saw-{row}").touch()
        while not (self.folder / "go").exists():
            time.sleep(0.002)
        return {"y": x, "pid": [os.getpid()] * len(x)}


async def start_running(engine, folder, row):
    task = asyncio.create_task(engine.infer({"x": row}))
    await until((folder / f"saw-{row}").exists)
    return task


async def test_a_deadline_fires_while_the_model_is_busy_and_those_who_left_are_not_computed(tmp_path):
    async with unbatch.Engine(Gated, init={"folder": str(tmp_path)}) as engine:
        running = await start_running(engine, tmp_path, 1)
        cancelled, patient = (asyncio.create_task(engine.infer({"x": row})) for row in (2, 3))
        for timeout_micros in (0, 200, 1400, 20_000):
            started_at = time.monotonic()
            with pytest.raises(unbatch.DeadlineExceeded):
                await engine.infer({"x": 4}, timeout_micros=timeout_micros)
            assert time.monotonic() - started_at >= timeout_micros / 1e6
        cancelled.cancel()
        (tmp_path / "go").touch()

        assert [(await task)["y"] for task in (running, patient)] == [1, 3]
    assert {path.name for path in tmp_path.glob("saw-*")} == {"saw-1", "saw-3"}


async def test_a_caller_who_leaves_mid_batch_harms_nobody(tmp_path):
    async with unbatch.Engine(Gated, init={"folder": tmp_path}, max_batch_size=2) as engine:
        leaver = asyncio.create_task(engine.infer({"x": [1]}))
        stayer = await start_running(engine, tmp_path, 2)
        large = asyncio.create_task(engine.infer({"x": [5, 6, 7, 8]}))
        await asyncio.sleep(0)
        leaver.cancel()
        large.cancel()
        (tmp_path / "go").touch()

        assert ((await stayer)["y"], stayer.result().batch_size) == (2, 2)
    assert not (tmp_path / "saw-5").exists()


@pytest.mark.parametrize("bound", [{"max_queued_rows": 4}, {"max_queued_bytes": 64}])
async def test_the_queue_is_bounded(tmp_path, bound):
    async with unbatch.Engine(Gated, init={"folder": tmp_path}, **bound) as engine:
        running = await start_running(engine, tmp_path, 1)
        queued = asyncio.create_task(engine.infer({"x": np.arange(4)}))
        await asyncio.sleep(0)
        with pytest.raises(unbatch.Unavailable, match=f"queue is full.*{next(iter(bound))}"):
            await engine.infer({"x": 9})
        with pytest.raises(unbatch.TooLarge, match=next(iter(bound))):
            await engine.infer({"x": np.arange(5)})
        (tmp_path / "go").touch()

        await asyncio.gather(running, queued)
        assert (await engine.infer({"x": 9}))["y"] == 9


async def test_workers_share_one_queue(tmp_path):
    async with unbatch.Engine(Gated, init={"folder": tmp_path}, workers=2) as engine:
        tasks = [await start_running(engine, tmp_path, row) for row in (1, 2)]
        (tmp_path / "go").touch()

        assert len({int(result["pid"]) for result in await asyncio.gather(*tasks)}) == 2


async def test_a_fixed_batch_timeout_is_never_cut_short(tmp_path):
    (tmp_path / "go").touch()
    async with unbatch.Engine(Gated, init={"folder": tmp_path}, batch_timeout_micros=2300) as engine:
        assert min([(await engine.infer({"x": 1})).queue_ms for _ in range(20)]) >= 2.3
