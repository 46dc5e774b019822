"""Bodies that hold plain JSON values, whose types and shapes come from the model: TF's and OpenAI's."""

import json
from collections.abc import Mapping
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np

from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.validation import check_count, make_request
from unbatch_client.codec import JSON_LENGTH_HEADER, Buffer, Decoder
from unbatch_client.datatypes import Array
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.json_text import parse_json

_SHALLOW_DEPTH = 8  # the least that max_json_depth can be


def _json_within(depth: int) -> Any:
    """The type of any JSON that nests no deeper than this."""
    scalar = int | float | str | bool | None
    if not depth:
        return scalar
    inner = _json_within(depth - 1)
    return scalar | GenericAlias(list, inner) | GenericAlias(dict, (str, inner))


_decode_shallow = msgspec.json.Decoder(_json_within(_SHALLOW_DEPTH)).decode


def read_object(body: Buffer, json_length: int | None, decoder: Decoder) -> dict[str, Any]:
    # The transcoder believes that header, so ignoring it would let large JSON onto the event loop.
    if json_length not in (None, len(body)):
        raise InvalidArgument(f"{JSON_LENGTH_HEADER} announces binary tensors, which only /v2 routes take.")
    try:
        message = _decode_shallow(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = parse_json(body, decoder.max_json_depth)  # slower, but it reads NaN and explains errors
    if not isinstance(message, dict):
        raise InvalidArgument(f"The body is {brief(message)}, but must be a JSON object.")
    return message


def write_object(message: dict[str, Any]) -> bytes:
    """Non-finite floats go out as bare NaN, Infinity and -Infinity."""
    text = msgspec.json.encode(message)
    # msgspec is several times quicker, but writes null for those.
    return json.dumps(message, separators=(",", ":")).encode() if b"null" in text else text


def request_with(signature: Signature, inputs: Mapping[str, object], parameters: dict[str, Any]) -> Request:
    """`parameters` are the model's own, and perhaps timeout_micros and priority."""
    if not parameters:
        return make_request(signature, inputs)
    ours = {
        name: check_count(name, parameters.pop(name))
        for name in ("timeout_micros", "priority")
        if name in parameters
    }
    request = make_request(signature, inputs, parameters)
    request.timeout_micros, request.priority = ours.get("timeout_micros"), ours.get("priority", 0)
    return request


def main_input(signature: Signature) -> str | None:
    """The input that a value with no name is for: the only one, or the only one without a default."""
    names = [name for name in signature.inputs if name not in signature.defaults] or list(signature.inputs)
    return names[0] if len(names) == 1 else None


def unpadded_rows(signature: Signature, outputs: Mapping[str, Array], name: str) -> Array | list[Array]:
    """An output with its batch axis first. If its size varies by row, each row is cut to its own."""
    rows = outputs[name]
    if batch_axis := signature.reply_outputs[name].batch_axis:
        rows = np.moveaxis(rows, batch_axis, 0)
    axes = signature.varying_outputs.get(name)
    if not axes:
        return rows
    lengths = outputs[f"{name}_lengths"].reshape(len(rows), len(axes)).tolist()
    ends = (dict(zip(axes, own, strict=True)) for own in lengths)
    return [
        row[tuple(slice(end.get(axis)) for axis in range(row.ndim))]
        for row, end in zip(rows, ends, strict=True)
    ]
