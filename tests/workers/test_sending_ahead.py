"""A real worker goes on to a batch that was sent while it was busy, unless that is taken back."""

import asyncio
import os
import select
import time

import numpy as np
import pytest

import unbatch
from unbatch.batching.batch import Batch
from unbatch.models.validation import make_request
from unbatch.workers import process
from unbatch.workers.messages import Failure, Ran

RAISES, CRASHES = -1, -2


@unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"}, check_independence=False)
def doubles(x, *, gate: str = ""):
    while gate and not os.path.exists(gate):
        time.sleep(0.002)
    if RAISES in x:
        raise ValueError("bad")
    if CRASHES in x:
        os._exit(1)
    return 2 * x


class Sender:
    def __init__(self, model, worker, gate):
        self.signature, self.worker, self.gate = model.signature, worker, gate
        self.replies = asyncio.Queue()

    def send(self, how, value, *, is_gated=False):
        parameters = {"gate": str(self.gate)} if is_gated else {}
        batch = Batch(
            self.signature, [make_request(self.signature, {"x": np.full(3, value)}, parameters)], ()
        )
        how(batch.write, batch.nbytes, lambda *reply: self.replies.put_nowait((*reply, self.worker.went_on)))

    async def reply(self):
        reply, tensors, went_on = await self.replies.get()
        return tensors["y"].tolist() if isinstance(reply, Ran) else type(reply), went_on


@pytest.fixture
async def sender(tmp_path):
    async with unbatch.Engine(f"{__name__}:doubles") as engine:
        (model,) = engine._repository.models.values()
        async with model.workers.borrow() as worker:
            yield Sender(model, worker, tmp_path / "gate")


async def test_it_goes_on_unless_its_batch_fails_or_the_next_is_taken_back(sender, monkeypatch):
    worker = sender.worker
    for copy_bytes in (process.THREAD_COPY_BYTES, 0):
        monkeypatch.setattr(process, "THREAD_COPY_BYTES", copy_bytes)
        sender.send(worker.send, 1, is_gated=True)
        while not worker.can_send_next:
            await asyncio.sleep(0.001)
        sender.send(worker.send_next, 2)
        sender.gate.touch()
        assert [await sender.reply(), await sender.reply()] == [([2] * 3, True), ([4] * 3, False)]
        sender.gate.unlink()
    monkeypatch.undo()

    sender.send(worker.send, 3)
    # Once it has answered, it has looked for the next already.
    select.select([worker._channel.signal_socket], [], [])
    sender.send(worker.send_next, 4)
    assert [await sender.reply(), await sender.reply()] == [([6] * 3, True), ([8] * 3, False)]

    sender.send(worker.send, 5, is_gated=True)
    sender.send(worker.send_next, CRASHES)
    assert worker.take_back_next()
    sender.gate.touch()
    assert await sender.reply() == ([10] * 3, False)

    for failing in (RAISES, CRASHES):
        while worker.is_being_probed:
            await asyncio.sleep(0.001)
        sender.send(worker.send, failing)
        sender.send(worker.send_next, 6)
        assert await sender.reply() == (Failure, False)
    assert sender.replies.empty()
