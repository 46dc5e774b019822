"""What a server's reply means: a result, or an error of the right class."""

import json
import re
from typing import Any

from unbatch_client import errors
from unbatch_client.result import Result
from unbatch_client.transport.messages import Reply
from unbatch_client.wire.codec import JSON_LENGTH_HEADER, Decoder
from unbatch_client.wire.datatypes import Array

ERRORS_BY_STATUS = {
    error.status: error
    for error in (
        errors.InvalidArgument,
        errors.Unauthenticated,
        errors.NotFound,
        errors.TooLarge,
        errors.ModelError,
        errors.Unavailable,
        errors.DeadlineExceeded,
    )
}
JSON_LENGTH = JSON_LENGTH_HEADER.lower().encode()

_SERVER_TIMING = re.compile(rb"queue;dur=([\d.]+), compute;dur=([\d.]+), batch;desc=(\d+)")
_DECODER = Decoder()
_MAX_URL_CHARS = 500


def read_server_timing(header: bytes) -> tuple[float, float, int] | None:
    """Milliseconds in the queue, milliseconds of compute, and rows in the batch."""
    found = _SERVER_TIMING.search(header)
    return (float(found[1]), float(found[2]), int(found[3])) if found else None


def read_outputs(body: bytes, json_length: int | bytes | None) -> dict[str, Array]:
    try:
        outputs = _DECODER.response(body, None if json_length is None else int(json_length))
    except (errors.InvalidArgument, ValueError) as error:
        raise errors.UnbatchError(f"The server's answer can't be read. {error}") from None
    # Views of the body would be read-only, and perhaps not aligned.
    return {name: array.copy() for name, array in outputs.items()}


def read_details(headers: dict[bytes, bytes]) -> dict[str, Any]:
    """The attributes of a Result that a reply's headers give."""
    details: dict[str, Any] = {}
    if timing := read_server_timing(headers.get(b"server-timing", b"")):
        details["queue_ms"], details["compute_ms"], details["batch_size"] = timing
    if request_id := headers.get(b"x-request-id"):
        details["request_id"] = request_id.decode(errors="replace")
    if version := headers.get(b"model-version"):
        details["model_version"] = version.decode(errors="replace")
    return details


def read_result(reply: Reply) -> Result:
    return Result.of(read_outputs(reply.body, reply.headers.get(JSON_LENGTH)), read_details(reply.headers))


def read_error(status: int, body: bytes, location: bytes = b"") -> errors.UnbatchError:
    try:
        message = str(json.loads(body)["error"])
    except (ValueError, KeyError, TypeError):  # a proxy's page, most likely
        message = f"The server answered {status}: {errors.brief(body.decode(errors='replace'))}"
    if location and 300 <= status < 400:
        target = location.decode(errors="replace")[:_MAX_URL_CHARS]
        message = (
            f"The server answered {status}, a redirect to {target!r}. "
            "Redirects are not followed, since they could take the API key elsewhere. Use that server's URL."
        )
    error = ERRORS_BY_STATUS.get(status, errors.UnbatchError)(message)
    error.status = status
    return error
