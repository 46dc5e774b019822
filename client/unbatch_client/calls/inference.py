"""One call of a model: fits the caller's values to the model's types, and sends them.

The types come from metadata that a reload may have outdated. Triton refuses a type that is no longer
the model's, and so does Unbatch, which is told what types were assumed. After a refusal, the
metadata is fetched again.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from unbatch_client.calls.catalog import Catalog
from unbatch_client.calls.sending import Call, send_with_retries
from unbatch_client.errors import InvalidArgument, TooLarge, UnbatchError, brief
from unbatch_client.metadata import ModelMetadata
from unbatch_client.mixed_shapes import groups_of, join_results
from unbatch_client.replies import read_result
from unbatch_client.result import Result
from unbatch_client.retries import Retries
from unbatch_client.transport.messages import Reply, Request
from unbatch_client.wire.assumed_types import ASSUMED_TYPES_HEADER
from unbatch_client.wire.codec import Parameter, Scalar, encode_request_parts
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.shape_groups import Group, must_run_whole, whole_error


class Inference:
    def __init__(
        self,
        catalog: Catalog,
        model: str,
        parameters: Mapping[str, Parameter] | None,
        outputs: Sequence[str] | None,
        retries: Retries,
        *,
        binary: bool,
        is_streamed: bool = False,
    ) -> None:
        self._catalog = catalog
        self._model = model
        self._parameters = _plain_parameters(parameters) if parameters else {}
        self._outputs = [outputs] if isinstance(outputs, str) else outputs
        self._retries = retries
        self._binary = binary
        self._is_streamed = is_streamed

    def infer(self, inputs: object) -> Call[Result]:
        if _have_chosen_types(inputs):
            return read_result((yield from self._send(inputs, None)))
        return (yield from self.convert_and_infer(inputs))

    def convert_and_infer(self, inputs: object) -> Call[Result]:
        """Sends the inputs in the model's types, whatever their own. Rows may differ in shape."""
        try:
            return read_result((yield from self._convert_and_send(inputs)))
        except InvalidArgument:
            known = self._catalog.known.get(self._model)
            if not known or not (groups := groups_of(known, inputs)):
                raise
        if known.is_unbatch and not (yield from self._catalog.keeps_rows_apart(self._model, self._retries)):
            raise must_run_whole(self._model)
        return (yield from self._infer_groups(known, groups))

    def open_stream(self, inputs: object) -> Call[Reply]:
        """Ends when the reply's head has come, so no retry can follow a chunk."""
        return self._send(inputs, None) if _have_chosen_types(inputs) else self._convert_and_send(inputs)

    def _convert_and_send(self, inputs: object) -> Call[Reply]:
        known = self._catalog.known.get(self._model) or (yield from self._fetch_metadata())
        arrays = None
        try:
            arrays = known.arrays(inputs)
            return (yield from self._send(arrays, known.assumed_types))
        except (InvalidArgument, TooLarge) as refusal:
            try:
                current = yield from self._fetch_metadata()
            except UnbatchError:
                raise refusal from None
            is_unchanged = current == known or (arrays and _types(current.arrays(inputs)) == _types(arrays))
            if is_unchanged and not _is_about_assumed_types(refusal):
                raise
        try:
            return (yield from self._send(current.arrays(inputs), current.assumed_types))
        except InvalidArgument as refusal:
            if not _is_about_assumed_types(refusal):
                raise
        # Replicas of two versions share the address, so whichever gets this must do the rounding.
        return (yield from self._send(current.arrays(inputs, rounded=False), None))

    def _infer_groups(self, model: ModelMetadata, groups: Sequence[Group]) -> Call[Result]:
        """Sends a request for each shape, since the protocol has no tensor for rows that differ."""
        results: list[Result] = []
        for positions, arrays in groups:
            try:
                results.append(read_result((yield from self._send(arrays, model.assumed_types))))
            except UnbatchError as error:
                raise whole_error(error, positions, was_computed=bool(results)) from error.__cause__
            if (version := results[0].model_version) and "/versions/" not in self._model:
                self._model += f"/versions/{version}"  # one answer must come from one version
        return join_results(model, groups, results)

    def _fetch_metadata(self) -> Call[ModelMetadata]:
        return self._catalog.fetch_metadata(self._model, self._retries)

    def _send(self, arrays: Mapping[str, Array], assumed_types: str | None) -> Call[Reply]:
        endpoint, deadline = self._catalog.endpoint, self._retries.deadline

        def build() -> Request:
            if deadline.is_stated:
                # Under Triton's name, which Unbatch reads too. Zero would mean no deadline.
                self._parameters["timeout"] = max(1, int(deadline.remaining_s() * 1e6))
            body, json_length = encode_request_parts(arrays, self._parameters, self._outputs, self._binary)
            return endpoint.infer(
                self._model, body, json_length, assumed_types, is_streamed=self._is_streamed
            )

        return send_with_retries(endpoint, build, self._retries)


def _have_chosen_types(inputs: object) -> TypeGuard[Mapping[str, Array]]:
    """Whether the inputs are arrays by name, of types that the caller must have meant."""
    return isinstance(inputs, Mapping) and all(map(_has_chosen_type, inputs.values()))


def _has_chosen_type(value: object) -> bool:
    # Float64 is what NumPy makes when nobody chose, and few models take it. Objects may be JSON values.
    if not isinstance(value, np.ndarray) or value.dtype == np.float64:
        return False
    return not value.dtype.hasobject or all(
        issubclass(kind, str | bytes) for kind in set(map(type, value.flat))
    )


def _is_about_assumed_types(refusal: UnbatchError) -> bool:
    return str(refusal).startswith(ASSUMED_TYPES_HEADER)


def _types(arrays: Mapping[str, Array]) -> dict[str, np.dtype[Any]]:
    return {name: array.dtype for name, array in arrays.items()}


def _plain_parameters(parameters: Mapping[str, Any]) -> dict[str, Parameter]:
    """The parameters, with NumPy's values turned into Python's."""
    plain: dict[str, Parameter] = {}
    for name, value in parameters.items():
        is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
        items = [
            each.item() if isinstance(each, np.generic) else each for each in (value if is_list else [value])
        ]
        if not all(isinstance(item, Scalar) for item in items):
            raise InvalidArgument(
                f"Parameter {brief(name)} is {brief(value)}. "
                "Use a bool, a number, a string or a list of those."
            )
        plain[name] = items if is_list else items[0]
    return plain
