"""What each call of the SDK does, written once for both clients and without I/O.

A call is a generator. It yields a request to have it sent, and is resumed with the response or with
the transport's error. It yields a number to pause for that many seconds. What it returns is the
call's result. Client and AsyncClient differ only in how they send and how they pause.
"""

import functools
import itertools
import ssl
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard, TypeVar

import httpx
import numpy as np

from unbatch_client.deadline import Deadline
from unbatch_client.endpoint import Endpoint, model_path
from unbatch_client.errors import (
    ConnectionLost,
    DeadlineExceeded,
    InvalidArgument,
    ModelError,
    TooLarge,
    Unavailable,
    UnbatchError,
    brief,
)
from unbatch_client.metadata import ModelMetadata, has_specs
from unbatch_client.mixed_shapes import groups_of, join_results
from unbatch_client.packing import Answers, Pack
from unbatch_client.replies import read_error, read_result
from unbatch_client.result import Result
from unbatch_client.retries import Retries
from unbatch_client.wire.assumed_types import ASSUMED_TYPES_HEADER
from unbatch_client.wire.codec import Parameter, Scalar, encode_request
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.shape_groups import NAMED_ROW, Group, must_run_whole, whole_error

T = TypeVar("T")
Call: TypeAlias = Generator[httpx.Request | float, Any, T]
_Send: TypeAlias = Callable[[Mapping[str, Array], str | None], Call[T]]  # arrays, and assumed types

READY_POLL_S = 0.05
CONNECT_TIMEOUT_S = 10.0
# Triton answers 400 until it is ready and 404 until it knows the model. A proxy answers 502.
NOT_READY_STATUSES = {400, 404, 502, 503, 504}
NO_SUCH_ROUTE_STATUSES = {403, 404, 405}
# One row can cause these. Any other error would meet every row.
ROW_FAULTS = (InvalidArgument, TooLarge, ModelError, DeadlineExceeded)


class Calls:
    def __init__(self, endpoint: Endpoint, retries: int | None, binary: bool) -> None:
        if retries is not None and retries < 0:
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
        *,
        always_convert: bool = False,
    ) -> Call[Result]:
        is_in_sequence = bool(parameters and parameters.get("sequence_id"))
        retries, address = Retries(self._retries, deadline, may_run_twice=not is_in_sequence), model

        def send(arrays: Mapping[str, Array], assumed_types: str | None) -> Call[Result]:
            nonlocal address
            build = functools.partial(
                self._infer_request, address, arrays, assumed_types, parameters or {}, outputs, deadline
            )
            result = read_result((yield from self._send_with_retries(build, retries)))
            if result.model_version and "/versions/" not in address:  # one answer must come from one version
                address += f"/versions/{result.model_version}"
            return result

        if not always_convert and _have_chosen_types(inputs):
            return (yield from send(inputs, None))
        try:
            return (yield from self._convert_and_send(model, inputs, send, retries))
        except InvalidArgument:
            known = self._known_models.get(model)
            if not known or not (groups := groups_of(known, inputs)):
                raise
        if known.is_unbatch and not (yield from self._keeps_rows_apart(model, retries)):
            raise must_run_whole(model)
        return (yield from _send_groups(known, groups, send))

    def open_stream(
        self,
        model: str,
        inputs: object,
        parameters: Mapping[str, Parameter] | None,
        outputs: Sequence[str] | None,
        deadline: Deadline,
    ) -> Call[httpx.Response]:
        """It ends with the reply's head, so no retry can follow a chunk."""
        retries = Retries(self._retries, deadline)

        def send(arrays: Mapping[str, Array], assumed_types: str | None) -> Call[httpx.Response]:
            arguments = model, arrays, assumed_types, parameters or {}, outputs, deadline
            return self._send_with_retries(lambda: self._infer_request(*arguments, streamed=True), retries)

        return (
            send(inputs, None)
            if _have_chosen_types(inputs)
            else self._convert_and_send(model, inputs, send, retries)
        )

    def infer_pack(
        self,
        model: str,
        pack: Pack,
        parameters: Mapping[str, Parameter] | None,
        outputs: Sequence[str] | None,
        timeout_micros: int | None,
        keep_going: bool,
    ) -> Call[Answers]:
        """With `keep_going`, a pack that fails is sent again in parts, until each bad row is alone."""
        answers, unsent = [], [pack]
        while unsent:
            part = unsent.pop()
            try:
                if part.refusal:
                    raise part.refusal
                deadline = Deadline.within_map(timeout_micros)
                call = self.infer(model, part.inputs, parameters, outputs, deadline, always_convert=True)
                answers.append((part, (yield from call)))
            except ROW_FAULTS as error:
                if not keep_going:
                    raise
                if part.row_count == 1:
                    answers.append((part, Result.failed(error)))
                else:
                    unsent += reversed(_parts(part, error))
        return answers

    def metadata(self, model: str, deadline: Deadline) -> Call[ModelMetadata]:
        return self._describe(model, Retries(self._retries, deadline))

    def keeps_rows_apart(self, model: str, deadline: Deadline) -> Call[bool | None]:
        """False while Unbatch serves the model unbatched. None if the server can't be asked just now."""
        try:
            return (yield from self._keeps_rows_apart(model, Retries(0, deadline)))
        except UnbatchError:
            return None

    def server_metadata(self, deadline: Deadline) -> Call[dict[str, Any]]:
        return self._get_json("/v2", Retries(self._retries, deadline))

    def probe(self, path: str, deadline: Deadline) -> Call[bool]:
        return (yield from self._why_not(path, deadline)) is None

    def wait_until_ready(self, model: str | None, deadline: Deadline) -> Call[None]:
        while reason := (yield from self._why_not(ready_path(model), deadline)):
            if deadline.remaining_s() < 2 * READY_POLL_S:
                raise DeadlineExceeded(f"{model or self._endpoint} was not ready in time. {reason}")
            yield READY_POLL_S

    def _keeps_rows_apart(self, model: str, retries: Retries) -> Call[bool]:
        try:
            config = yield from self._get_json(f"{model_path(model)}/config", retries)
        except UnbatchError as error:
            if error.status not in NO_SUCH_ROUTE_STATUSES:
                raise
            return True  # a gateway may never pass this route on, and then nothing speaks against it
        return "dynamic_batching" in config  # an unbatched model has an unbatched_reason in its place

    def _why_not(self, probe_path: str, deadline: Deadline) -> Call[UnbatchError | None]:
        """What stands in a probe's way for now. What waiting can't mend, such as a wrong key, is raised."""
        try:
            yield from self._send(self._endpoint.get(probe_path), deadline)
        except UnbatchError as reason:
            if reason.status not in NOT_READY_STATUSES:
                raise
            return reason
        return None

    def _convert_and_send(self, model: str, inputs: object, send: _Send[T], retries: Retries) -> Call[T]:
        """The model may have been reloaded with other types since it was described.

        Triton refuses a type that is no longer the model's, and so does Unbatch once it is told what
        was assumed. After a refusal, the model is described again.
        """
        known = self._known_models.get(model) or (yield from self._describe(model, retries))
        arrays = None
        try:
            arrays = known.arrays(inputs)
            return (yield from send(arrays, known.assumed_types))
        except (InvalidArgument, TooLarge) as refusal:
            try:
                current = yield from self._describe(model, retries)
            except UnbatchError:
                raise refusal from None
            if not _is_about_assumed_types(refusal) and (
                current == known or (arrays and _types(current.arrays(inputs)) == _types(arrays))
            ):
                raise
        try:
            return (yield from send(current.arrays(inputs), current.assumed_types))
        except InvalidArgument as refusal:
            if not _is_about_assumed_types(refusal):
                raise
        # Replicas of two versions share the address, so whichever gets this must do the rounding.
        return (yield from send(current.arrays(inputs, rounded=False), None))

    def _describe(self, model: str, retries: Retries) -> Call[ModelMetadata]:
        described = yield from self._get_json(model_path(model), retries)
        try:
            max_batch_size = (
                None if has_specs(described) else (yield from self._max_batch_size(model, retries))
            )
            metadata = self._known_models[model] = ModelMetadata.from_json(described, max_batch_size)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UnbatchError(f"The metadata of {model!r} can't be read: {brief(described)}") from None
        return metadata

    def _max_batch_size(self, model: str, retries: Retries) -> Call[int | None]:
        try:
            config = yield from self._get_json(f"{model_path(model)}/config", retries)
        except UnbatchError:
            return None  # the route is Triton's own extension
        return config.get("max_batch_size")

    def _get_json(self, path: str, retries: Retries) -> Call[dict[str, Any]]:
        response = yield from self._send_with_retries(lambda: self._endpoint.get(path), retries)
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise UnbatchError(f"{response.url} is not a v2 route: it gave {brief(response.text)}.") from None

    def _infer_request(
        self,
        model: str,
        arrays: Mapping[str, Array],
        assumed_types: str | None,
        parameters: Mapping[str, Parameter],
        outputs: Sequence[str] | None,
        deadline: Deadline,
        *,
        streamed: bool = False,
    ) -> httpx.Request:
        parameters = {name: _plain_parameter(name, value) for name, value in parameters.items()}
        if deadline.is_stated:
            # Under Triton's name, which Unbatch reads too. Zero would mean no deadline.
            parameters["timeout"] = max(1, int(deadline.remaining_s() * 1e6))
        names = [outputs] if isinstance(outputs, str) else outputs
        body, json_length = encode_request(arrays, parameters, names, binary=self._binary)
        return self._endpoint.infer(model, body, json_length, assumed_types, streamed=streamed)

    def _send_with_retries(
        self, build: Callable[[], httpx.Request], retries: Retries
    ) -> Call[httpx.Response]:
        while True:
            try:
                return (yield from self._send(build(), retries.deadline))
            except (Unavailable, ConnectionLost) as error:
                pause_s = retries.pause_s_after(error)
            yield pause_s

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
            message = f"No answer from {self._endpoint}: {str(error).rstrip('.')}."
            if not _is_worth_retrying(error):
                raise UnbatchError(message) from error
            if request.method == "GET" or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                raise Unavailable(message) from error
            raise ConnectionLost(f"{message} The request may have been computed.") from error
        if response.status_code != httpx.codes.OK:
            raise read_error(response.status_code, response.content, response.headers.get("location"))
        response.request = request
        return response


def ready_path(model: str | None) -> str:
    return "/v2/health/ready" if model is None else f"{model_path(model)}/ready"


def _send_groups(model: ModelMetadata, groups: Sequence[Group], send: _Send[Result]) -> Call[Result]:
    """The protocol has no tensor for rows of different shapes, so each shape is a request."""
    results: list[Result] = []
    for positions, arrays in groups:
        try:
            results.append((yield from send(arrays, model.assumed_types)))
        except UnbatchError as error:
            raise whole_error(error, positions, was_computed=bool(results)) from error.__cause__
    return join_results(model, groups, results)


def _parts(pack: Pack, error: UnbatchError) -> list[Pack]:
    """Its halves. A row that the error names goes alone, since each failure may cost a worker."""
    cuts = {0, pack.row_count // 2, pack.row_count}
    if (named := NAMED_ROW.search(str(error))) and (row := int(named[1])) < pack.row_count:
        cuts |= {row, row + 1}
    return [pack.part(start, stop) for start, stop in itertools.pairwise(sorted(cuts))]


def _have_chosen_types(inputs: object) -> TypeGuard[Mapping[str, Array]]:
    return isinstance(inputs, Mapping) and all(map(_has_chosen_type, inputs.values()))


def _has_chosen_type(value: object) -> bool:
    # Float64 is what NumPy makes when nobody chose, and few models take it. Objects may be JSON values.
    if not isinstance(value, np.ndarray) or value.dtype == np.float64:
        return False
    return not value.dtype.hasobject or all(isinstance(item, str | bytes) for item in value.flat)


def _is_about_assumed_types(refusal: UnbatchError) -> bool:
    return str(refusal).startswith(ASSUMED_TYPES_HEADER)


def _types(arrays: Mapping[str, Array]) -> dict[str, np.dtype[Any]]:
    return {name: array.dtype for name, array in arrays.items()}


def _plain_parameter(name: str, value: Any) -> Parameter:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    items = [
        item.item() if isinstance(item, np.generic) else item for item in (value if is_list else [value])
    ]
    if not all(isinstance(item, Scalar) for item in items):
        raise InvalidArgument(
            f"Parameter {brief(name)} is {brief(value)}. Use a bool, a number, a string or a list of those."
        )
    plain: Parameter = items if is_list else items[0]
    return plain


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
