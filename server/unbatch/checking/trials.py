"""Runs trials: batches of exactly the given rows, on an idle worker and ahead of the queue."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TypeAlias

from msgspec.structs import replace

from unbatch.batching.assembly import Assembly
from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import Outputs, RawOutputs, unbatch
from unbatch.checking.json_answers import split_json
from unbatch.checking.threads import bytes_in, in_thread_if_large
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.hang_limit import HangLimit
from unbatch.scheduling.packing import Packer
from unbatch.workers.long_text import unpacked_copy
from unbatch.workers.messages import Cause, Failure
from unbatch.workers.process import WorkerProcess

BorrowWorker: TypeAlias = Callable[[], AbstractAsyncContextManager[WorkerProcess]]


class TrialFailed(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(repr(failure.message))  # quoted, as it is the model's text and goes to the log
        self.failure = failure


class Trials:
    def __init__(
        self,
        worker: WorkerProcess | BorrowWorker,
        signature: Signature,
        settings: ModelSettings,
        limit_s: Callable[[], float] | None = None,
    ) -> None:
        """A borrowed worker is given back after each batch. A batch that outlasts `limit_s` has hung."""
        self.signature = signature
        self.settings = settings
        self.spent_s = 0.0  # of workers' time
        self.quickest_s: dict[int, float] = {}  # by a batch's rows, filler included
        self.slowest_s = 0.0
        self._borrow: BorrowWorker = worker if callable(worker) else lambda: nullcontext(worker)
        self._packer = Packer(signature, settings)
        self._hang_limit = HangLimit(settings.max_compute_micros)
        # Each new shape may compile kernels, so max_compute_micros alone would be too strict.
        self._limit_s = limit_s or self._hang_limit.lenient_s

    def fits(self, requests: Sequence[Request]) -> bool:
        """Whether the settings allow these requests in one batch."""
        rows = sum(request.layout.rows for request in requests)
        return rows <= self.settings.max_rows and self._packer.size(requests) <= self._packer.max_elements

    def estimate_s(self, rows: int) -> float:
        """How long a batch would take, on the line through the smallest and largest so far."""
        (few, few_s), (many, many_s) = min(self.quickest_s.items()), max(self.quickest_s.items())
        row_s = max(many_s - few_s, 0) / (many - few) if many > few else few_s / few
        return few_s + row_s * (self._packer.padded_rows(rows) - few)

    async def run(self, requests: Sequence[Request]) -> list[Outputs]:
        """Each request's answer. The requests must have one key."""
        batch = numbered_batch(self.signature, requests, self.settings)
        async with self._borrow() as worker:
            limit_s, started_at = self._limit_s(), time.monotonic()
            worker.batches_run += 1
            try:
                async with asyncio.timeout(limit_s):  # wait_for can swallow a cancellation
                    reply, tensors = await worker.exchange(batch.write, batch.nbytes)
            except TimeoutError:
                reply = Failure(Cause.CRASHED, f"It ran for longer than {limit_s:.3g} s.")
                worker.kill(reply.message)
            duration_s = time.monotonic() - started_at
        self.spent_s += duration_s
        if isinstance(reply, Failure):
            raise TrialFailed(reply)
        self._note_duration(batch.rows + batch.filler_rows, duration_s)
        outputs = tensors | reply.outputs

        def answers() -> list[Outputs]:
            pieces = unbatch(batch, outputs).values()
            return [as_answer(self.signature, *each) for each in zip(requests, pieces, strict=True)]

        return await in_thread_if_large(bytes_in([outputs]), answers)

    def _note_duration(self, rows: int, duration_s: float) -> None:
        self._hang_limit.observe(duration_s)
        self.quickest_s[rows] = min(duration_s, self.quickest_s.get(rows, duration_s))
        self.slowest_s = max(duration_s, self.slowest_s)


def numbered_batch(signature: Signature, requests: Sequence[Request], settings: ModelSettings) -> Batch:
    """A batch in which a request's id is its place, so that one request may come several times."""
    numbered = [replace(request, id=at) for at, request in enumerate(requests)]
    return Batch(signature, numbered, settings.allowed_batch_sizes)


def as_answer(signature: Signature, request: Request, piece: RawOutputs) -> Outputs:
    """A request's piece of a batch's outputs, as its caller would see it, but with JSON split."""
    assembly = Assembly(signature, request.layout)
    assembly.add(0, request.layout.rows, piece)
    answer = {name: unpacked_copy(array) for name, array in assembly.outputs().items()}
    for name, spec in signature.outputs.items():
        if spec.datatype.is_json:
            answer |= split_json(name, answer[name])
    return answer
