"""Reading JSON as real clients write it: with bare NaN and Infinity, and within a nesting limit."""

import json
import re
from typing import Any

import numpy as np

from unbatch_client.errors import InvalidArgument
from unbatch_client.values import NonFiniteToken

MAX_JSON_DEPTH = 64

# The closing quote is optional so that an unclosed string is scanned once, not once per quote.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def parse_json(text: bytes | memoryview, max_depth: int = MAX_JSON_DEPTH) -> Any:
    text = bytes(text)
    if text.count(b"[") + text.count(b"{") > max_depth and (depth := _depth(text)) > max_depth:
        raise InvalidArgument(f"The JSON is nested {depth} deep, but the limit is {max_depth}.")
    try:
        return json.loads(text, parse_constant=NonFiniteToken)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"The body is not valid JSON: {error}.") from None


def _depth(text: bytes) -> int:
    steps = _STRING.sub(b"", text).translate(_BRACKET_STEPS, _NOT_BRACKETS)
    return int(np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0))
