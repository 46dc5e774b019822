"""What a request is told when the model fails on it, and what the log is told."""

import logging
import re

from unbatch.models.request import Request
from unbatch.workers.messages import Cause, Failure
from unbatch_client.errors import InvalidArgument, ModelError, UnbatchError

log = logging.getLogger("unbatch")

_MAX_LABEL_CHARS = 128
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029]")


def error_for(request: Request, failure: Failure, model_name: str, *, ran_alone: bool) -> UnbatchError:
    """What a failed request is told, once the details are in the log."""
    if ran_alone and failure.cause is Cause.INVALID_ARGUMENT:
        return InvalidArgument(failure.message)
    request_id = request.header_id.decode() or str(request.id)
    label = f"{request_id} ({request.body_id[:_MAX_LABEL_CHARS]})" if request.body_id else request_id
    details = _quoted(failure.traceback or failure.message)
    log.error(
        "Model %r failed on request %r.\n%s", model_name, label, details, extra={"request_id": request_id}
    )
    if ran_alone:
        return ModelError(f"The model failed on this request. {failure.message}")
    # The exception's text could quote another caller's data.
    return ModelError("The model failed on the batch that held this request. The server's log has the cause.")


def _quoted(text: str) -> str:
    """Exceptions quote callers' text, which must not pass for log lines or terminal commands."""
    printable = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    return "\n".join(f"  | {line}" for line in printable.splitlines())
