"""Tensors as TF Serving's JSON writes them: nested lists, with {"b64": text} for binary strings."""

from itertools import chain
from typing import Any

import msgspec
import numpy as np

from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.datatypes import Array, Datatype
from unbatch_client.wire.json_rows import holds_json
from unbatch_client.wire.media import from_b64, is_b64, to_b64, to_text_or_b64
from unbatch_client.wire.number_text import numbers_text, row_texts
from unbatch_client.wire.values import MAX_RANK, convert, from_json

_ROWS_DIFFER = "has rows of different lengths, where they must have the same shape"
_SEQUENCES = (list, tuple)
_encode_json = msgspec.json.Encoder().encode


def read_tensor(values: object, datatype: Datatype, decoder: Decoder) -> Array:
    """Raises a ValueError that continues a sentence begun with the tensor's name."""
    if isinstance(values, np.ndarray):  # a CSV table's column, which has its type already
        return values
    if datatype.is_json:
        decoder.check_string_count(len(values) if isinstance(values, list) else 1)
        return convert(values, datatype)
    shape, flat = flatten(values)
    if len(shape) > MAX_RANK:
        raise ValueError(f"has {len(shape)} dimensions, but the limit is {MAX_RANK}")
    if datatype.is_string:
        decoder.check_string_count(len(flat))
        if dict in map(type, flat):
            flat = [from_b64(item["b64"]) if is_b64(item) else item for item in flat]
    return from_json(flat, datatype).reshape(shape)


def flatten(values: object) -> tuple[tuple[int, ...], list[Any]]:
    """The shape of nested lists, and their items in row-major order."""
    if not isinstance(values, _SEQUENCES):
        return (), [values]
    shape: tuple[int, ...] = (len(values),)
    flat: Any = values
    while flat and type(first := flat[0]) is list:
        shape += (len(first),)
        if len(flat) == 1:
            flat = first
        elif set(map(type, flat)) != {list} or len(set(map(len, flat))) > 1:
            raise ValueError(_ROWS_DIFFER)
        else:
            flat = list(chain.from_iterable(flat))
    return shape, flat


def tensor_text(name: str, array: Array) -> bytes:
    """Non-finite floats go out as bare NaN, Infinity and -Infinity."""
    return _encode_json(strings_as_json(name, array)) if array.dtype.hasobject else numbers_text(array)


def tensor_rows(name: str, rows: Array | list[Array]) -> list[bytes]:
    """The text of each row."""
    if isinstance(rows, list):
        return [tensor_text(name, row) for row in rows]
    if rows.ndim == 1 and holds_json(rows):
        return list(rows)
    return list(map(_encode_json, strings_as_json(name, rows))) if rows.dtype.hasobject else row_texts(rows)


def strings_as_json(name: str, array: Array) -> Any:
    write: Any = msgspec.Raw if holds_json(array) else to_b64 if name.endswith("_bytes") else to_text_or_b64
    return np.fromiter(map(write, array.flat), object, array.size).reshape(array.shape).tolist()
