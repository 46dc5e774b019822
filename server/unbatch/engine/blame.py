"""What a request is told when the model fails on it, and what the log is told."""

import logging

from unbatch.core.log_text import quoted
from unbatch.models.request import Request
from unbatch.workers.messages import Cause, Failure
from unbatch_client.errors import InvalidArgument, ModelError, UnbatchError

log = logging.getLogger("unbatch")

_MAX_LABEL_CHARS = 128


def error_for(request: Request, failure: Failure, model_name: str, *, ran_alone: bool) -> UnbatchError:
    """What a failed request is told, once the details are in the log."""
    if ran_alone and failure.cause is Cause.INVALID_ARGUMENT:
        return InvalidArgument(failure.message)
    request_id = request.header_id.decode() or str(request.id)
    label = f"{request_id} ({request.body_id[:_MAX_LABEL_CHARS]})" if request.body_id else request_id
    details = quoted(failure.traceback or failure.message)
    log.error(
        "Model %r failed on request %r.\n  | %s", model_name, label, details, extra={"request_id": request_id}
    )
    if ran_alone:
        return ModelError(f"The model failed on this request. {failure.message}")
    # The exception's text could quote another caller's data.
    return ModelError("The model failed on the batch that held this request. The server's log has the cause.")
