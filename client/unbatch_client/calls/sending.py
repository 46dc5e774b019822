"""Sends one request, with or without retries, and turns whatever goes wrong into the SDK's errors."""

import json
import ssl
from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

import httpx

from unbatch_client.deadline import Deadline
from unbatch_client.errors import ConnectionLost, Unavailable, UnbatchError, brief
from unbatch_client.replies import read_error
from unbatch_client.retries import Retries
from unbatch_client.transport.endpoint import Endpoint
from unbatch_client.transport.messages import Reply, Request

T = TypeVar("T")
Call: TypeAlias = Generator[Request | float, Any, T]


def send_once(endpoint: Endpoint, request: Request, deadline: Deadline) -> Call[Reply]:
    """Returns a reply of status 200, or raises."""
    if deadline.remaining_s() <= 0:
        raise deadline.exceeded()
    request.give_up_at = deadline.at
    try:
        reply: Reply = yield request
    except httpx.RequestError as error:
        if deadline.remaining_s() <= 0 or isinstance(error, httpx.ReadTimeout):
            raise deadline.exceeded() from None
        message = f"No answer from {endpoint}: {str(error).rstrip('.')}."
        if not _is_worth_retrying(error):
            raise UnbatchError(message) from error
        if request.method == "GET" or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            raise Unavailable(message) from error
        raise ConnectionLost(f"{message} The request may have been computed.") from error
    if reply.status != 200:
        raise read_error(reply.status, reply.body, reply.headers.get(b"location", b""))
    return reply


def send_with_retries(endpoint: Endpoint, build: Callable[[], Request], retries: Retries) -> Call[Reply]:
    """Builds the request anew for each attempt, so that it can state what is left of the deadline."""
    while True:
        try:
            return (yield from send_once(endpoint, build(), retries.deadline))
        except (Unavailable, ConnectionLost) as error:
            pause_s = retries.pause_s_after(error)
        yield pause_s


def get_json(endpoint: Endpoint, path: str, retries: Retries) -> Call[dict[str, Any]]:
    request = endpoint.get(path)
    reply = yield from send_with_retries(endpoint, lambda: request, retries)
    try:
        return dict(json.loads(reply.body))
    except (ValueError, TypeError):
        text = reply.body.decode(errors="replace")
        raise UnbatchError(f"{request.url} is not a v2 route: it gave {brief(text)}.") from None


def _is_worth_retrying(error: httpx.RequestError) -> bool:
    """Whether the connection failed before any reply, for a reason that may pass."""
    cause = error.__cause__
    if cause and cause.args and isinstance(cause.args[0], ssl.SSLError):
        cause = cause.args[0]  # httpx's own transports wrap it once more
    if isinstance(cause, ssl.SSLError):
        return isinstance(cause, ssl.SSLEOFError)
    # httpx's own transports mark a hang-up only by its message.
    hung_up = "without sending a response" in str(error)
    return hung_up or isinstance(error, httpx.NetworkError | httpx.ConnectTimeout)
