"""The steps of `convert`: each turns an array into one datatype, or names the value that doesn't fit."""

from typing import Any, NoReturn

import numpy as np

from unbatch_client.errors import brief
from unbatch_client.wire.datatypes import Array, Datatype, datatype_of


def cast_numbers(array: Array, datatype: Datatype) -> Array:
    if array.dtype == datatype.dtype:
        return array
    source = datatype_of(array)
    if datatype.dtype.kind == "f" and source.name != "bfloat16":
        # NumPy notices an overflow as it casts, which saves three more passes over the values.
        try:
            return _cast_unless_overflow(array, datatype.dtype)
        except FloatingPointError:
            pass  # the slow way names the value
    with np.errstate(all="ignore"):
        if source.name == "bfloat16":
            array = array.astype(np.float32)
        result = array.astype(datatype.dtype)
        if datatype.is_float:
            changed = np.isinf(result) & np.isfinite(array)
        else:
            changed = (array != np.trunc(array)) if source.is_float else np.False_
    if changed.any():
        refuse(array[changed].flat[0].item(), datatype)
    if array.size and not datatype.is_float:
        _check_range(array.min().item(), array.max().item(), datatype)
    return result


def objects_to_numbers(array: Array, datatype: Datatype) -> Array:
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if not all(issubclass(kind, int | float) for kind in kinds):
        items = [item.item() if isinstance(item, np.generic) else item for item in items]
        for item in items:
            if not isinstance(item, int | float):
                refuse(item, datatype)
    if datatype.is_float:
        try:
            return cast_numbers(np.array(items, np.float64).reshape(array.shape), datatype)
        except OverflowError:
            refuse(max(items, key=abs), datatype)
    # One at a time, because passing through float64 would round integers beyond 2**53.
    if kinds != {int}:
        for item in items:
            if isinstance(item, float) and not item.is_integer():
                refuse(float(item), datatype)
        items = list(map(int, items))
    if items:
        _check_range(min(items), max(items), datatype)
    return np.array(items, datatype.dtype).reshape(array.shape)


def objects_to_strings(array: Array, datatype: Datatype) -> Array:
    items, wants_bytes = array.ravel().tolist(), datatype.name == "bytes"
    kinds = set(map(type, items))
    try:
        if kinds == {str}:
            encoded = list(map(str.encode, items))  # which also finds what is not valid Unicode
            return shaped_like(array, encoded) if wants_bytes else array
        if kinds == {bytes}:
            return array if wants_bytes else shaped_like(array, list(map(bytes.decode, items)))
    except UnicodeError:
        pass  # going one by one names the string
    for item in items:
        if not isinstance(item, str | bytes):
            refuse(item, datatype)
    encoded = [_to_bytes(item) for item in items]
    return shaped_like(array, encoded if wants_bytes else [to_text(item) for item in encoded])


def to_text(item: str | bytes) -> str:
    try:
        return item if isinstance(item, str) else item.decode()
    except UnicodeDecodeError:
        raise ValueError(f"holds {brief(item)}, which is not UTF-8 text") from None


def shaped_like(array: Array, items: list[Any]) -> Array:
    """The flat `items` as an array of objects, in the shape of `array`."""
    return np.fromiter(items, object, len(items)).reshape(array.shape)


def refuse(value: object, datatype: Datatype) -> NoReturn:
    if isinstance(value, list | tuple | np.ndarray):
        raise ValueError("has rows of different lengths")
    # pandas' to_dict() and to_json() put each column in an object, unless they are told otherwise.
    advice = ". Give bare values or lists, as pandas does with orient='records'" * isinstance(value, dict)
    raise ValueError(f"holds {brief(value)}, which doesn't fit {datatype.name}{advice}")


def _to_bytes(item: str | bytes) -> bytes:
    try:
        return item.encode() if isinstance(item, str) else bytes(item)
    except UnicodeEncodeError:
        raise ValueError(f"holds {brief(item)}, which is not valid Unicode") from None


def _check_range(least: float, greatest: float, datatype: Datatype) -> None:
    if datatype.name == "bool":
        low, high = 0, 1
    else:
        low, high = np.iinfo(datatype.dtype).min, np.iinfo(datatype.dtype).max
    for value in (least, greatest):
        if not low <= value <= high:
            refuse(value, datatype)


@np.errstate(all="ignore", over="raise")
def _cast_unless_overflow(array: Array, dtype: np.dtype[Any]) -> Array:
    return array.astype(dtype)
