"""A guarded model, with the test in the dispatcher's place."""

import asyncio
from types import SimpleNamespace

from tests.checking.behaviours import SIGNATURES
from tests.checking.inline import InlineWorker
from unbatch.checking.guard import Guard
from unbatch.checking.trials import numbered_batch
from unbatch.models.settings import ModelSettings
from unbatch.models.validation import make_request
from unbatch.workers.pool import WorkerSpent

AGES_S = 1e6  # after a batch that took this long, a watch is due


class Served:
    def __init__(self, signature, function, **settings):
        self.signature = SIGNATURES.get(signature, signature)
        self.settings = ModelSettings(**settings)
        self.worker = InlineWorker(self.signature, function)
        self.stats = SimpleNamespace(checking_s=0)
        self.guard = Guard(self.signature, self.settings, self.worker, self.stats)
        self.needed_new_worker = False
        self._tasks_before = asyncio.all_tasks()

    def __await__(self):
        return self._start().__await__()

    async def _start(self):
        try:
            await self.guard.warm_up(self.worker)
        except WorkerSpent:
            self.needed_new_worker = True
        return self

    def request(self, rows, **parameters):
        return make_request(self.signature, {self.signature.main_input: rows}, parameters)

    async def serve(self, *requests, duration_s=AGES_S, **parameters):
        """One live batch, and any check that it sets off. Tells what became of its replies."""
        await self.settle()
        guard, fates = self.guard, []
        requests = [self.request(rows, **parameters) for rows in requests]
        batch = numbered_batch(self.signature, requests, self.settings)
        outputs = self.worker.run(batch.write)[0].outputs

        def release():
            fates.append("checked" if guard.allows_sharing else "dropped")

        if guard.has_doubts and guard.doubts(batch, outputs):
            guard.hold_back(batch, outputs, release)
        else:
            fates.append("sent")
        guard.on_batch_done(batch, outputs, duration_s)
        await self.settle()
        (fate,) = fates
        return fate

    async def settle(self):
        await asyncio.sleep(0)
        while others := asyncio.all_tasks() - self._tasks_before:
            await asyncio.wait(others)
