"""Reading JSON as real clients write it: with bare NaN and Infinity, and within a nesting limit."""

import contextlib
import functools
import json
import re
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np

from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.values import NonFiniteToken

MAX_JSON_DEPTH = 64
LEAST_JSON_DEPTH = 8  # that a limit may be
# What msgspec raises for text that isn't JSON of the type that it was given.
PARSE_ERRORS = (msgspec.DecodeError, RecursionError, UnicodeDecodeError)

# The closing quote is optional so that an unclosed string is scanned once, not once per quote.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def json_type(scalar: Any, depth: int) -> Any:
    """For msgspec: the type of any JSON that holds only such scalars, and nests no deeper than this."""
    if not depth:
        return scalar
    inner = json_type(scalar, depth - 1)
    return scalar | GenericAlias(list, inner) | GenericAlias(dict, (str, inner))


def parse_object(text: bytes | memoryview, max_depth: int) -> dict[str, Any]:
    message = parse_json(text, max_depth)
    if not isinstance(message, dict):
        raise InvalidArgument(f"The body is {brief(message)}, but must be a JSON object.")
    return message


def parse_json(text: bytes | memoryview, max_depth: int = MAX_JSON_DEPTH) -> Any:
    with contextlib.suppress(*PARSE_ERRORS):
        return _shallow_decoder().decode(text)
    # Python's own parser is slower, but it reads NaN and explains errors.
    text = bytes(text)
    if text.count(b"[") + text.count(b"{") > max_depth and (depth := _depth(text)) > max_depth:
        raise InvalidArgument(f"The JSON is nested {depth} deep, but the limit is {max_depth}.")
    try:
        return json.loads(text, parse_constant=NonFiniteToken)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"The body is not valid JSON: {error}.") from None


@functools.cache
def _shallow_decoder() -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(json_type(int | float | str | bool | None, LEAST_JSON_DEPTH))


def _depth(text: bytes) -> int:
    steps = _STRING.sub(b"", text).translate(_BRACKET_STEPS, _NOT_BRACKETS)
    return int(np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0))
