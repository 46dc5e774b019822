"""Tensors as TF Serving's JSON writes them: nested lists, with {"b64": text} for binary strings."""

import base64
import math
import struct
from itertools import chain
from typing import Any

import numpy as np

from unbatch_client.codec import MAX_RANK, Decoder
from unbatch_client.datatypes import Array, Datatype
from unbatch_client.errors import brief
from unbatch_client.values import from_json

_ROWS_DIFFER = "has rows of different lengths. Rows in one request must have the same shape"


def is_b64(value: object) -> bool:
    return isinstance(value, dict) and len(value) == 1 and "b64" in value


def read_tensor(values: object, datatype: Datatype, decoder: Decoder) -> Array:
    """Raises a ValueError that continues a sentence begun with the tensor's name."""
    shape, flat = _flatten(values)
    if datatype.is_string:
        decoder.check_string_count(len(flat))
        flat = [_from_b64(item["b64"]) if is_b64(item) else item for item in flat]
    elif datatype.struct_code:
        try:
            # Several times quicker than from_json, which is left the odd cases and the errors.
            if math.isfinite(sum(flat)) and bool not in set(map(type, flat)):
                packed = struct.pack(f"<{len(flat)}{datatype.struct_code}", *flat)
                return np.ndarray(shape, datatype.dtype, packed)
        except (TypeError, OverflowError, struct.error):
            pass
    return from_json(flat, datatype).reshape(shape)


def write_tensor(name: str, array: Array) -> Any:
    if array.dtype.hasobject:
        write = _to_b64 if name.endswith("_bytes") else _to_text
        array = np.fromiter(map(write, array.flat), object, array.size).reshape(array.shape)
    return array.tolist()


def _flatten(values: object) -> tuple[list[int], list[Any]]:
    shape: list[int] = []
    flat: list[Any] = [values]
    while flat and type(flat[0]) is list:
        size = len(flat[0])
        for row in flat:
            if type(row) is not list or len(row) != size:
                raise ValueError(_ROWS_DIFFER)
        shape.append(size)
        flat = flat[0] if len(flat) == 1 else list(chain.from_iterable(flat))
    if len(shape) > MAX_RANK:
        raise ValueError(f"has {len(shape)} dimensions, but the limit is {MAX_RANK}")
    return shape, flat


def _from_b64(text: Any) -> bytes:
    try:
        return base64.b64decode("".join(str.split(text)), validate=True)  # some encoders wrap lines
    except (TypeError, ValueError):
        raise ValueError(f"holds the b64 value {brief(text)}, which is not base64") from None


def _to_b64(string: str | bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(string.encode() if isinstance(string, str) else string).decode()}


def _to_text(string: str | bytes) -> str | dict[str, str]:
    try:
        return string if isinstance(string, str) else string.decode()
    except UnicodeDecodeError:
        return _to_b64(string)  # JSON has no other way to carry it
