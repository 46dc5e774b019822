"""Finds the guilty requests of a failed batch, by running it again in parts."""

import logging
import re

from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.workers.messages import Cause, Failure
from unbatch_client.errors import InvalidArgument, ModelError, UnbatchError

log = logging.getLogger("unbatch")

_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029]")


def parts_to_retry(signature: Signature, batch: list[Request], failure: Failure) -> list[list[Request]]:
    """The batches to run instead of one that failed. No batches means that its only request is to blame."""
    if failure.lost_worker:
        # Halving would cost a restart at every level. And a worker can die of something else, so
        # it takes a second death to convict a request.
        for request in batch:
            request.crashes += 1
        if len(batch) > 1:
            return [[request] for request in batch]
        if batch[0].crashes > 1:
            return []
    elif len(batch) > 1:
        # A power of two at most half the batch: nobody is computed more than log2(size) + 1 times.
        size = 1 << (len(batch).bit_length() - 2)
        return [batch[start : start + size] for start in range(0, len(batch), size)]
    (request,) = batch
    if failure.cause in (Cause.OUT_OF_MEMORY, Cause.KILLED_FOR_MEMORY) and request.rows > 1:
        half = request.rows // 2
        return [[request.piece(signature, 0, half)], [request.piece(signature, half, request.rows)]]
    return [batch] if failure.lost_worker else []


def error_for(request: Request, failure: Failure, model_name: str, *, ran_alone: bool) -> UnbatchError:
    """What a failed request is told, once the details are in the log."""
    if ran_alone and failure.cause is Cause.INVALID_ARGUMENT:
        return InvalidArgument(failure.message)
    label = request.label or str(request.id)
    details = _quoted(failure.traceback or failure.message)
    log.error("Model %r failed on request %r.\n%s", model_name, label, details, extra={"request_id": label})
    if ran_alone:
        return ModelError(f"The model failed on this request. {failure.message}")
    # The exception's text could quote another caller's data.
    return ModelError("The model failed on the batch that held this request. The server's log has the cause.")


def _quoted(text: str) -> str:
    """Exceptions quote callers' text, which must not pass for log lines or terminal commands."""
    printable = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    return "\n".join(f"  | {line}" for line in printable.splitlines())
