"""Exact batches on one idle worker, past the queue."""

import asyncio
import time
from collections.abc import Sequence

from msgspec.structs import replace

from unbatch.batching.assembly import Assembly
from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import Outputs, unbatch
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.hang_limit import HangLimit
from unbatch.scheduling.packing import Packer
from unbatch.workers.long_text import unpacked_copy
from unbatch.workers.messages import Cause, Failure
from unbatch.workers.process import WorkerProcess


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
        self._hang_limit = HangLimit(settings.max_compute_micros)

    @property
    def has_worker(self) -> bool:
        return self._worker.is_alive

    def fits(self, requests: Sequence[Request]) -> bool:
        """Whether the settings allow these requests in one batch."""
        rows = sum(request.layout.rows for request in requests)
        return rows <= self.settings.max_rows and self._packer.size(requests) <= self._packer.max_elements

    async def run(self, requests: Sequence[Request]) -> list[Outputs]:
        """Each request's answer. The requests must have one key."""
        numbered = [replace(request, id=at) for at, request in enumerate(requests)]
        batch = Batch(self.signature, numbered, self.settings.allowed_batch_sizes)
        # Each new shape may compile kernels, so max_compute_micros alone would be too strict.
        limit_s = self._hang_limit.lenient_s()
        started_at = time.monotonic()
        self._worker.batches_run += 1
        try:
            async with asyncio.timeout(limit_s):  # wait_for can swallow a cancellation
                reply, tensors = await self._worker.exchange(batch.write, batch.nbytes)
        except TimeoutError:
            reply = Failure(Cause.CRASHED, f"It ran for longer than {limit_s:.3g} s.")
            self._worker.kill(reply.message)
        if isinstance(reply, Failure):
            raise TrialFailed(reply)
        self._hang_limit.observe(time.monotonic() - started_at)

        answers = []
        for request, piece in zip(requests, unbatch(batch, tensors | reply.outputs).values(), strict=True):
            assembly = Assembly(self.signature, request.layout)
            assembly.add(0, request.layout.rows, piece)
            answers.append({name: unpacked_copy(array) for name, array in assembly.outputs().items()})
        return answers
