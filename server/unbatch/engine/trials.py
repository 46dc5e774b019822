"""Exact batches on one idle worker, past the queue."""

import asyncio
import time
from collections.abc import Sequence

from unbatch.engine.answers import Assembly, Outputs
from unbatch.engine.batches import Batch
from unbatch.engine.flights import FIRST_BATCH_LIMIT_S
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.packing import Packer
from unbatch.workers.long_text import unpacked_copy
from unbatch.workers.messages import Cause, Failure
from unbatch.workers.process import WorkerProcess

_LEAST_LIMIT_S = 20.0
_TIMES_THE_SLOWEST = 20


class TrialFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(repr(failure.message))  # quoted, as it is the model's text and goes to the log
        self.failure = failure


class Trials:
    def __init__(self, worker: WorkerProcess, signature: Signature, settings: ModelSettings) -> None:
        self.signature = signature
        self.settings = settings
        self._worker = worker
        self._packer = Packer(signature, settings)
        self._slowest_s = 0.0

    @property
    def has_worker(self) -> bool:
        return self._worker.is_alive

    def fits(self, requests: Sequence[Request]) -> bool:
        """Whether the settings allow these requests in one batch."""
        rows = sum(request.rows for request in requests)
        return rows <= self.settings.max_rows and self._packer.size(requests) <= self._packer.max_elements

    async def run(self, requests: Sequence[Request]) -> list[Outputs]:
        """Each request's answer. The requests must have one key."""
        batch = Batch(self.signature, list(requests), self.settings.allowed_batch_sizes)
        limit_s, started_at = self._limit_s(), time.monotonic()
        self._worker.batches_run += 1
        try:
            async with asyncio.timeout(limit_s):  # wait_for can swallow a cancellation
                reply, tensors = await self._worker.exchange(batch.write, batch.nbytes)
        except TimeoutError:
            reply = Failure(Cause.CRASHED, f"It ran for longer than {limit_s:.3g} s.")
            self._worker.kill(reply.message)
        if isinstance(reply, Failure):
            raise TrialFailed(reply)
        self._slowest_s = max(self._slowest_s, time.monotonic() - started_at)

        answers = []
        for request, share in zip(requests, batch.shares(tensors | reply[0]), strict=True):
            assembly = Assembly(self.signature, request)
            assembly.add(request, share)
            answers.append({name: unpacked_copy(array) for name, array in assembly.outputs().items()})
        return answers

    def _limit_s(self) -> float:
        """More lenient than max_compute_micros, because each new shape may compile kernels."""
        stated_s = (self.settings.max_compute_micros or 0) / 1e6
        if not self._slowest_s:
            return max(FIRST_BATCH_LIMIT_S, stated_s)
        return max(_TIMES_THE_SLOWEST * self._slowest_s, stated_s or _LEAST_LIMIT_S)
