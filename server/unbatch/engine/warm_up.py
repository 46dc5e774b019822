"""What a worker runs before it is called ready."""

import asyncio

from unbatch.engine.answers import Assembly, Outputs
from unbatch.engine.batches import Batch
from unbatch.engine.flights import FIRST_BATCH_LIMIT_S
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.models.validation import example_request
from unbatch.workers.messages import Cause, Failure
from unbatch.workers.pool import check_loaded
from unbatch.workers.process import WorkerProcess


async def run_batch(
    worker: WorkerProcess, signature: Signature, settings: ModelSettings, requests: list[Request]
) -> list[Outputs] | Failure:
    """Runs exactly this batch on an idle worker, past the queue. The requests must have one key."""
    batch = Batch(signature, requests, settings.allowed_batch_sizes)
    limit_s = max(FIRST_BATCH_LIMIT_S, (settings.max_compute_micros or 0) / 1e6)
    worker.batches_run += 1
    try:
        async with asyncio.timeout(limit_s):  # wait_for can swallow a cancellation
            reply, tensors = await worker.exchange(batch.write, batch.nbytes)
    except TimeoutError:
        failure = Failure(Cause.CRASHED, f"It ran for longer than {limit_s:g} s.")
        worker.kill(failure.message)
        return failure
    if isinstance(reply, Failure):
        return reply

    answers = []
    for request, share in zip(requests, batch.shares(tensors | reply[0]), strict=True):
        assembly = Assembly(signature, request)
        assembly.add(request, share)
        answers.append(assembly.outputs())
    return answers


async def run_example(worker: WorkerProcess, signature: Signature, settings: ModelSettings) -> None:
    if signature.example is not None:
        example = example_request(signature, signature.example)
        if example.rows:
            request = example.piece(signature, 0, min(example.rows, settings.max_rows))
            answers = await run_batch(worker, signature, settings, [request])
            check_loaded(answers, f"Running model {signature.name!r} on its example")
