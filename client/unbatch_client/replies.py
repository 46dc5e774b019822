"""What a server's reply means: a result, or an error of the right class."""

import json
import re

import httpx

from unbatch_client import errors
from unbatch_client.result import Result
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

_SERVER_TIMING = re.compile(rb"queue;dur=([\d.]+), compute;dur=([\d.]+), batch;desc=(\d+)")
_DECODER = Decoder()
_MAX_URL_CHARS = 500


def read_server_timing(header: bytes) -> tuple[float, float, int] | None:
    """Milliseconds in the queue, milliseconds of compute, and rows in the batch."""
    found = _SERVER_TIMING.search(header)
    return (float(found[1]), float(found[2]), int(found[3])) if found else None


def read_outputs(body: bytes, json_length: int | str | bytes | None) -> dict[str, Array]:
    try:
        outputs = _DECODER.response(body, None if json_length is None else int(json_length))
    except (errors.InvalidArgument, ValueError) as error:
        raise errors.UnbatchError(f"The server's answer can't be read. {error}") from None
    # Views of the body would be read-only, and perhaps not aligned.
    return {name: array.copy() for name, array in outputs.items()}


def read_result(response: httpx.Response) -> Result:
    headers = dict(response.headers.items())
    return result_of(response.content, headers.get(JSON_LENGTH_HEADER.lower()), headers)


def result_of(body: bytes, json_length: int | str | None, headers: dict[str, str]) -> Result:
    result = Result()
    for name, array in read_outputs(body, json_length).items():
        result[name] = array  # one by one, so that JSON is parsed
    if timing := read_server_timing(headers.get("server-timing", "").encode()):
        result.queue_ms, result.compute_ms, result.batch_size = timing
    result.request_id = headers.get("x-request-id")
    result.model_version = headers.get("model-version")
    return result


def read_error(status: int, body: bytes, location: str | None = None) -> errors.UnbatchError:
    try:
        message = str(json.loads(body)["error"])
    except (ValueError, KeyError, TypeError):  # a proxy's page, most likely
        message = f"The server answered {status}: {errors.brief(body.decode(errors='replace'))}"
    if location and 300 <= status < 400:
        message = (
            f"The server answered {status}, a redirect to {location[:_MAX_URL_CHARS]!r}. "
            "Redirects are not followed, since they could take the API key elsewhere. Use that server's URL."
        )
    error = ERRORS_BY_STATUS.get(status, errors.UnbatchError)(message)
    error.status = status
    return error
