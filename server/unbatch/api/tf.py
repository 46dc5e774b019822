"""Predict in TF Serving's REST API, which is also KServe's v1. The other routes are in tf_routes.py.

The row form, {"instances": [ROW, ...]}, is answered with {"predictions": [ROW, ...]}. The column
form, {"inputs": TENSORS}, is answered with {"outputs": TENSORS}. A lone tensor goes without its name.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from unbatch.api.messages import JSON_TYPE
from unbatch.api.messages import error_reply as error_reply
from unbatch.api.plain_json import main_input, read_object, request_with, unpadded_rows, write_object
from unbatch.api.tf_values import is_b64, read_tensor, write_tensor
from unbatch.api.v2 import VERSION
from unbatch.engine.answers import Outputs
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch_client.codec import Buffer, Decoder
from unbatch_client.datatypes import Array
from unbatch_client.errors import InvalidArgument, TooLarge, brief

SIGNATURE_NAME = "serving_default"  # every model has just the one

_MAX_FILLED_VALUES = 2**22  # or one long row and many empty ones could ask for any amount of memory


def predict_paths(model_name: str) -> list[str]:
    return [f"/v1/models/{model_name}:predict", f"/v1/models/{model_name}/versions/{VERSION}:predict"]


def decode(
    signature: Signature, body: Buffer, json_length: int | None, decoder: Decoder
) -> tuple[Request, bool]:
    """The request, and whether it is in the row form."""
    message = read_object(body, json_length, decoder)
    in_rows = "instances" in message
    if in_rows == ("inputs" in message):
        raise InvalidArgument(
            f"The body needs either 'instances' (a list of rows) or 'inputs' (whole tensors), "
            f"but has {brief(list(message))}."
        )
    if (name := message.get("signature_name")) and name != SIGNATURE_NAME:
        raise InvalidArgument(f"There is no signature {brief(name)}. A model has only {SIGNATURE_NAME}.")
    parameters = message.get("parameters") or {}
    if not isinstance(parameters, dict):
        raise InvalidArgument(f"'parameters' is {brief(parameters)}, but must be an object.")

    if in_rows:
        inputs = _read_rows(signature, message["instances"], decoder)
    else:
        inputs = _read_columns(signature, _by_name(signature, message["inputs"]), decoder)
    if signature.string_inputs:
        decoder.check_string_count(sum(array.size for array in inputs.values() if array.dtype.hasobject))
    return request_with(signature, inputs, parameters), in_rows


def is_binary(context: bool, output_name: str) -> bool:
    return False


def encode(signature: Signature, context: bool, outputs: Outputs) -> tuple[bytes, Sequence[Buffer]]:
    in_rows, names = context, signature.reply_outputs
    columns = [
        _write_rows(signature, outputs, name) if in_rows else write_tensor(name, outputs[name])
        for name in names
    ]
    if len(columns) == 1:
        answer = columns[0]
    elif in_rows:
        answer = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    else:
        answer = dict(zip(names, columns, strict=True))
    return JSON_TYPE, [write_object({"predictions" if in_rows else "outputs": answer})]


def _is_named(signature: Signature, value: object) -> bool:
    return isinstance(value, dict) and (not is_b64(value) or "b64" in signature.inputs)


def _by_name(signature: Signature, value: Any) -> dict[str, Any]:
    if _is_named(signature, value):
        return dict(value)
    if name := main_input(signature):
        return {name: value}
    raise InvalidArgument(
        f"Model {signature.name!r} has several inputs, so give an object with their names: "
        f"{', '.join(signature.inputs)}."
    )


def _read_columns(signature: Signature, columns: dict[str, Any], decoder: Decoder) -> dict[str, Array]:
    arrays = {}
    for name, values in columns.items():
        if name not in signature.inputs:
            raise _no_such_input(signature, name)
        try:
            arrays[name] = read_tensor(values, signature.inputs[name].datatype, decoder)
        except ValueError as error:
            raise InvalidArgument(f"Input {name!r} {error}.") from None
    return arrays


def _read_rows(signature: Signature, instances: object, decoder: Decoder) -> dict[str, Array]:
    if not isinstance(instances, list) or not instances:
        raise InvalidArgument(f"'instances' is {brief(instances)}, but must be a list of one or more rows.")
    is_named = _is_named(signature, instances[0])
    columns = _columns_of(signature, instances) if is_named else _by_name(signature, instances)
    arrays = _read_columns(signature, columns, decoder)
    for name, rows in arrays.items():
        spec = signature.inputs[name]
        if not spec.fits_row(rows.shape[1:]):
            hint = " Put a lone instance in a list too." if spec.fits_row(rows.shape) else ""
            raise InvalidArgument(
                f"In each instance, input {name!r} has shape {list(rows.shape[1:])}, "
                f"but must be [{', '.join(map(str, spec.dims))}].{hint}"
            )
        if len(rows) < len(instances):
            rows = _fill_in(signature, name, rows, [name in instance for instance in instances])
        arrays[name] = np.moveaxis(rows, 0, spec.batch_axis) if spec.batch_axis else rows
    return arrays


def _columns_of(signature: Signature, instances: list[Any]) -> dict[str, list[Any]]:
    columns = defaultdict(list)
    for at, instance in enumerate(instances):
        if not isinstance(instance, dict):
            raise InvalidArgument(f"instances[{at}] is {brief(instance)}, but instances[0] is an object.")
        for name, value in instance.items():
            columns[name].append(value)
    return columns


def _fill_in(signature: Signature, name: str, given: Array, is_given: list[bool]) -> Array:
    """Gives an input's default to the instances that left it out."""
    missing = f"Input {name!r} is missing from instances[{is_given.index(False)}]"
    default = signature.defaults.get(name)
    if default is None:
        raise InvalidArgument(f"{missing}.")
    if default.ndim and default.shape != given.shape[1:]:
        raise InvalidArgument(f"{missing}, and its default doesn't have the shape that the others give it.")
    if is_given.count(False) * given[:1].size > _MAX_FILLED_VALUES:
        raise TooLarge(f"{missing}, and over {_MAX_FILLED_VALUES} defaults are needed. Split the request.")
    rows = np.full((len(is_given), *given.shape[1:]), default, given.dtype)
    rows[is_given] = given
    return rows


def _no_such_input(signature: Signature, name: str) -> InvalidArgument:
    known = ", ".join(signature.inputs)
    return InvalidArgument(f"There is no input {brief(name)}. Model {signature.name!r} takes {known}.")


def _write_rows(signature: Signature, outputs: Outputs, name: str) -> Any:
    rows = unpadded_rows(signature, outputs, name)
    return [write_tensor(name, row) for row in rows] if isinstance(rows, list) else write_tensor(name, rows)
