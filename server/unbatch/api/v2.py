"""Infer in the Open Inference Protocol (v2). The other v2 routes are in v2_routes.py."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec

from unbatch.api.messages import JSON_TYPE
from unbatch.api.messages import error_reply as error_reply
from unbatch.api.v2_forms import Forms
from unbatch.engine.answers import Outputs
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.validation import check_count, make_request
from unbatch_client.codec import (
    JSON_LENGTH_HEADER,
    Buffer,
    Decoder,
    RequestedOutput,
    Tensor,
    read_binary,
    write_tensor,
)
from unbatch_client.datatypes import Array
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.values import convert, to_json

VERSION = "1"  # every model has just the one

_BINARY_HEADERS = (
    b"content-type: application/octet-stream\r\n" + JSON_LENGTH_HEADER.lower().encode() + b": %d\r\n"
)
_EXTENSIONS_WE_LACK = {"classification": "classification", "shared_memory_region": "shared memory"}
_MAX_LABEL_CHARS = 128
_TEXT_AFTER_DATA = b"}]}"
_encode_json = msgspec.json.Encoder().encode


class Wanted(msgspec.Struct, gc=False):
    """What the caller asked of the reply."""

    id: str | None
    outputs: dict[str, bool]  # whether each is binary


class _Answer(msgspec.Struct, gc=False, omit_defaults=True):
    model_name: str
    model_version: str
    outputs: list[Tensor[Any]]
    id: str | None = None


_forms: Forms[Wanted] = Forms()


def infer_paths(model_name: str) -> list[str]:
    return [f"/v2/models/{model_name}/infer", f"/v2/models/{model_name}/versions/{VERSION}/infer"]


def decode(
    signature: Signature, body: Buffer, json_length: int | None, decoder: Decoder
) -> tuple[Request, Wanted]:
    if json_length == 0:
        request = make_request(signature, _raw_input(signature, body))
        return request, Wanted(None, _all_outputs(signature, True))

    if recalled := _forms.recall(signature, body, json_length):
        return recalled

    message, arrays = decoder.request(body, json_length)
    if parameters := message.parameters:
        binary = _flag("binary_data_output", parameters.pop("binary_data_output", False))
        timeout_micros = _pop_timeout(parameters)
        priority = check_count("priority", parameters.pop("priority")) if "priority" in parameters else 0
        request = make_request(signature, arrays, parameters)
        request.timeout_micros, request.priority = timeout_micros, priority
    else:
        request, binary = make_request(signature, arrays), False
    if message.id:
        request.label = message.id[:_MAX_LABEL_CHARS]
    if message.outputs:
        wanted = Wanted(message.id, _requested_outputs(signature, message.outputs, binary))
    else:
        wanted = Wanted(message.id, _all_outputs(signature, binary))
    if not message.id:  # an id would not come again
        _forms.remember(signature, body, json_length, request, wanted)
    return request, wanted


def is_binary(context: Wanted, output_name: str) -> bool:
    return context.outputs.get(output_name, True)


def encode(signature: Signature, context: Wanted, outputs: Outputs) -> tuple[bytes, Sequence[Buffer]]:
    if context.id is None and len(context.outputs) == 1:  # the commonest reply, made the quick way
        ((name, binary),) = context.outputs.items()
        if not binary and (opening := _text_before_data(signature, name, outputs[name].shape)):
            return JSON_TYPE, [opening + _encode_json(to_json(outputs[name])) + _TEXT_AFTER_DATA]

    chunks: list[Buffer] = []
    tensors = []
    for name, binary in context.outputs.items():
        datatype = signature.reply_outputs[name].datatype
        try:
            tensor = write_tensor(name, outputs[name], datatype, chunks if binary else None)
        except ValueError as error:
            raise InvalidArgument(f"Output {name!r} {error}. Ask for it with binary_data.") from None
        if tensor.parameters and datatype.name == "str":
            tensor.parameters["content_type"] = "str"
        tensors.append(tensor)
    text = _encode_json(_Answer(signature.name, VERSION, tensors, context.id))
    return (_BINARY_HEADERS % len(text), [text, *chunks]) if chunks else (JSON_TYPE, [text])


@lru_cache(maxsize=1024)
def _text_before_data(signature: Signature, name: str, shape: tuple[int, ...]) -> bytes | None:
    """Of a reply that holds only this output, if it is numeric."""
    datatype = signature.reply_outputs[name].datatype
    if datatype.is_string:
        return None
    empty = _Answer(signature.name, VERSION, [Tensor(name, datatype.wire_name, shape, [])])
    return _encode_json(empty).removesuffix(b"[]" + _TEXT_AFTER_DATA)


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidArgument(f"Parameter {name!r} is {brief(value)}, but must be true or false.")
    return value


def _pop_timeout(parameters: dict[str, Any]) -> int | None:
    tritons = None
    if "timeout" in parameters:
        tritons = check_count("timeout", parameters.pop("timeout")) or None  # there, 0 means the default
    if "timeout_micros" not in parameters:
        return tritons
    ours = check_count("timeout_micros", parameters.pop("timeout_micros"))
    return min(ours, tritons or ours)


@lru_cache(maxsize=256)
def _all_outputs(signature: Signature, binary: bool) -> dict[str, bool]:
    return dict.fromkeys(signature.reply_outputs, binary)


def _requested_outputs(
    signature: Signature, requested: list[RequestedOutput], binary: bool
) -> dict[str, bool]:
    outputs = {}
    for output in requested:
        if output.name not in signature.reply_outputs:
            known = ", ".join(signature.reply_outputs)
            raise InvalidArgument(
                f"There is no output {brief(output.name)}. Model {signature.name!r} gives {known}."
            )
        parameters = output.parameters or {}
        for parameter, extension in _EXTENSIONS_WE_LACK.items():
            if parameters.get(parameter):
                raise InvalidArgument(
                    f"Output {output.name!r} uses the {extension} extension, which is not supported."
                )
        outputs[output.name] = _flag("binary_data", parameters.get("binary_data", binary))
    # Without its lengths, a padded output can't be told from its padding.
    for name in signature.varying_outputs:
        if name in outputs:
            outputs.setdefault(f"{name}_lengths", outputs[name])
    return outputs


def _raw_input(signature: Signature, body: Buffer) -> dict[str, Array]:
    """A body with no JSON is one row of the model's only input."""
    (name, spec), *others = signature.inputs.items()
    if others or len(spec.dim_names) > 1:
        raise InvalidArgument(
            f"{JSON_LENGTH_HEADER} is 0, which needs a model with one input and at most one named dimension."
        )
    try:
        if spec.datatype.is_string:
            return {name: convert(bytes(body), spec.datatype).reshape(spec.shape(1, {}, 1))}
        step_bytes = math.prod(spec.row_shape({}, 1)) * spec.datatype.dtype.itemsize
        return {name: read_binary(body, spec.datatype, spec.shape(1, {}, len(body) // max(step_bytes, 1)))}
    except ValueError as error:
        raise InvalidArgument(f"Input {name!r} {error}.") from None
