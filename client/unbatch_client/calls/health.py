"""Asks whether a server is live, and whether it or one of its models is ready."""

from unbatch_client.calls.sending import Call, send_once
from unbatch_client.deadline import Deadline
from unbatch_client.errors import DeadlineExceeded, UnbatchError
from unbatch_client.transport.endpoint import Endpoint, model_path

READY_POLL_S = 0.05
# Triton answers 400 until it is ready and 404 until it knows the model. A proxy answers 502.
NOT_READY_STATUSES = {400, 404, 502, 503, 504}


def is_live(endpoint: Endpoint, deadline: Deadline) -> Call[bool]:
    return (yield from _probe(endpoint, "/v2/health/live", deadline)) is None


def is_ready(endpoint: Endpoint, model: str | None, deadline: Deadline) -> Call[bool]:
    return (yield from _probe(endpoint, _ready_path(model), deadline)) is None


def wait_until_ready(endpoint: Endpoint, model: str | None, deadline: Deadline) -> Call[None]:
    while reason := (yield from _probe(endpoint, _ready_path(model), deadline)):
        yield min(READY_POLL_S, max(deadline.remaining_s(), 0))
        # Asked after the pause, which may overrun: a probe with no time left would hide the reason.
        if deadline.remaining_s() < READY_POLL_S:
            raise DeadlineExceeded(f"{model or endpoint} was not ready in time. {reason}")


def _probe(endpoint: Endpoint, path: str, deadline: Deadline) -> Call[UnbatchError | None]:
    """Returns why the probe failed, or None. Raises an error that won't pass, such as a wrong key."""
    try:
        yield from send_once(endpoint, endpoint.get(path), deadline)
    except UnbatchError as reason:
        if reason.status not in NOT_READY_STATUSES:
            raise
        return reason
    return None


def _ready_path(model: str | None) -> str:
    return "/v2/health/ready" if model is None else f"{model_path(model)}/ready"
