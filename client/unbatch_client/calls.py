"""What each call of the SDK does, written once for both clients and without I/O.

A call is a generator. It yields a request to have it sent, and is resumed with the response or with
the transport's error. It yields a number to pause for that many seconds. What it returns is the
call's result. Client and AsyncClient differ only in how they send and how they pause.
"""

import functools
import random
import ssl
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import httpx
import numpy as np

from unbatch_client.deadline import Deadline
from unbatch_client.endpoint import Endpoint, model_path
from unbatch_client.errors import (
    DeadlineExceeded,
    InvalidArgument,
    Unavailable,
    UnbatchError,
    brief,
)
from unbatch_client.metadata import ModelMetadata, has_specs
from unbatch_client.replies import read_error, read_result
from unbatch_client.result import Result
from unbatch_client.wire.codec import Parameter, encode_request
from unbatch_client.wire.datatypes import Array

T = TypeVar("T")
Call: TypeAlias = Generator[httpx.Request | float, Any, T]

DEFAULT_RETRIES = 5
# Retry-After counts whole seconds, which would make a slow call of a refusal that lasts milliseconds.
FIRST_PAUSE_S = 0.01
PAUSE_GROWTH = 3
LONGEST_PAUSE_S = 1.0
READY_POLL_S = 0.05
CONNECT_TIMEOUT_S = 10.0
# Triton answers 400 until it is ready and 404 until it knows the model. A proxy answers 502.
NOT_READY_STATUSES = {400, 404, 502, 503, 504}


class Calls:
    def __init__(self, endpoint: Endpoint, retries: int, binary: bool) -> None:
        if retries < 0:
            raise ValueError(f"retries is {retries}. Give 0 or more.")
        self._endpoint = endpoint
        self._retries = retries
        self._binary = binary
        self._known_models: dict[str, ModelMetadata] = {}

    def infer(
        self,
        model: str,
        inputs: object,
        parameters: Mapping[str, Parameter] | None,
        outputs: Sequence[str] | None,
        deadline: Deadline,
    ) -> Call[Result]:
        try:
            arrays = yield from self._arrays(model, inputs, deadline)
            build = functools.partial(self._infer_request, model, arrays, parameters or {}, outputs, deadline)
            return read_result((yield from self._send_with_retries(build, deadline)))
        except InvalidArgument:
            self._known_models.pop(model, None)  # the model may have been replaced since it was described
            raise

    def metadata(self, model: str, deadline: Deadline) -> Call[ModelMetadata]:
        described = yield from self.get_json(model_path(model), deadline)
        try:
            max_batch_size = (
                None if has_specs(described) else (yield from self._max_batch_size(model, deadline))
            )
            metadata = self._known_models[model] = ModelMetadata.from_json(described, max_batch_size)
        except (KeyError, TypeError, AttributeError):
            raise UnbatchError(f"The metadata of {model!r} can't be read: {brief(described)}") from None
        return metadata

    def get_json(self, path: str, deadline: Deadline) -> Call[dict[str, Any]]:
        response = yield from self._send_with_retries(lambda: self._endpoint.get(path), deadline)
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise UnbatchError(f"{response.url} is not a v2 route: it gave {brief(response.text)}.") from None

    def probe(self, path: str, deadline: Deadline) -> Call[bool]:
        return (yield from self._why_not(path, deadline)) is None

    def wait_until_ready(self, model: str | None, deadline: Deadline) -> Call[None]:
        while reason := (yield from self._why_not(ready_path(model), deadline)):
            if deadline.remaining_s() < 2 * READY_POLL_S:
                raise DeadlineExceeded(f"{model or self._endpoint} was not ready in time. {reason}")
            yield READY_POLL_S

    def _why_not(self, probe_path: str, deadline: Deadline) -> Call[UnbatchError | None]:
        """What stands in a probe's way for now. What waiting can't mend, such as a wrong key, is raised."""
        try:
            yield from self._send(self._endpoint.get(probe_path), deadline)
        except UnbatchError as reason:
            if reason.status not in NOT_READY_STATUSES:
                raise
            return reason
        return None

    def _arrays(self, model: str, inputs: object, deadline: Deadline) -> Call[Mapping[str, Array]]:
        if isinstance(inputs, Mapping) and all(map(_has_chosen_type, inputs.values())):
            return inputs
        metadata = self._known_models.get(model) or (yield from self.metadata(model, deadline))
        return metadata.arrays(inputs)

    def _max_batch_size(self, model: str, deadline: Deadline) -> Call[int | None]:
        try:
            config = yield from self.get_json(f"{model_path(model)}/config", deadline)
        except UnbatchError:
            return None  # the route is Triton's own extension
        return config.get("max_batch_size")

    def _infer_request(
        self,
        model: str,
        arrays: Mapping[str, Array],
        parameters: Mapping[str, Parameter],
        outputs: Sequence[str] | None,
        deadline: Deadline,
    ) -> httpx.Request:
        parameters = {name: _plain_parameter(name, value) for name, value in parameters.items()}
        if deadline.is_stated:
            # Under Triton's name, which Unbatch reads too. Zero would mean no deadline.
            parameters["timeout"] = max(1, int(deadline.remaining_s() * 1e6))
        names = [outputs] if isinstance(outputs, str) else outputs
        return self._endpoint.infer(model, *encode_request(arrays, parameters, names, binary=self._binary))

    def _send_with_retries(
        self, build: Callable[[], httpx.Request], deadline: Deadline
    ) -> Call[httpx.Response]:
        ceiling_s = FIRST_PAUSE_S
        for _ in range(self._retries):
            try:
                return (yield from self._send(build(), deadline))
            except Unavailable:
                pause_s = random.uniform(ceiling_s / 2, ceiling_s)
                if pause_s >= deadline.remaining_s():
                    raise
            yield pause_s
            ceiling_s = min(ceiling_s * PAUSE_GROWTH, LONGEST_PAUSE_S)
        return (yield from self._send(build(), deadline))

    def _send(self, request: httpx.Request, deadline: Deadline) -> Call[httpx.Response]:
        left_s = deadline.remaining_s()
        if left_s <= 0:
            raise deadline.exceeded()
        connect_s = min(left_s, CONNECT_TIMEOUT_S)
        request.extensions["timeout"] = {
            "connect": connect_s,
            "read": left_s,
            "write": left_s,
            "pool": left_s,
        }
        try:
            response: httpx.Response = yield request
        except httpx.RequestError as error:
            if deadline.remaining_s() <= 0 or isinstance(error, httpx.ReadTimeout):
                raise deadline.exceeded() from None
            error_class = Unavailable if _is_worth_retrying(error) else UnbatchError
            raise error_class(f"No answer from {self._endpoint}: {str(error).rstrip('.')}.") from error
        if response.status_code != httpx.codes.OK:
            raise read_error(response.status_code, response.content)
        response.request = request
        return response


def ready_path(model: str | None) -> str:
    return "/v2/health/ready" if model is None else f"{model_path(model)}/ready"


def _has_chosen_type(value: object) -> bool:
    # Float64 is what NumPy makes when nobody chose, and few models take it.
    return isinstance(value, np.ndarray) and value.dtype != np.float64


def _plain_parameter(name: str, value: object) -> Parameter:
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(plain, Parameter):
        raise InvalidArgument(f"Parameter {brief(name)} is {brief(value)}. Use a bool, a number or a string.")
    return plain


def _is_worth_retrying(error: httpx.RequestError) -> bool:
    """Whether the connection failed before any reply, for a reason that may pass."""
    if isinstance(error.__cause__, ssl.SSLError):
        return isinstance(error.__cause__, ssl.SSLEOFError)
    # httpx's own transports mark a hang-up only by its message.
    hung_up = "without sending a response" in str(error)
    return hung_up or isinstance(error, httpx.NetworkError | httpx.ConnectTimeout)
