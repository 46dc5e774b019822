"""Conversion to a datatype that never changes a value silently.

NumPy would turn 1.9 into 1, 300 into 44, 1e39 into infinity and "1" into 1.0. Here a value
keeps its meaning (a float may be rounded to the nearest narrower one), or a ValueError says
which value didn't fit. The message continues a sentence that the caller starts with the
tensor's name.
"""

import contextlib
import itertools
import math
import struct
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from unbatch_client.errors import brief
from unbatch_client.wire.datatypes import Array, Datatype, datatype_of
from unbatch_client.wire.json_rows import json_example, json_rows

MAX_RANK = 32
# What a packer raises for the wrong number of values, or for one that its type can't hold as it is.
_PACKING_ERRORS = (struct.error, OverflowError, TypeError)
_PLAIN_LISTS, _PLAIN_NUMBERS = frozenset({list, tuple}), frozenset({int, float})
_STRINGS = (str, bytes)

# kserve's client sends NaN as null.
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf, None: math.nan}


class NonFiniteToken(float):
    """A bare NaN or Infinity in JSON, as opposed to a literal such as 1e999 that overflowed."""


def convert(value: object, datatype: Datatype) -> Array:
    """An array, a scalar or nested lists as an array of `datatype`, copied only if need be."""
    if not datatype.is_string:
        if type(value) is np.ndarray and value.dtype is datatype.dtype:
            return value
        if type(value) is np.ndarray and value.dtype.kind in "fiub":
            return _cast(value, datatype)
        if (packed := _pack_plain_numbers(value, datatype)) is not None:
            return packed
    if datatype.is_json:
        has_rows = isinstance(value, list | tuple) or _is_column(value) or getattr(value, "ndim", 0) > 0
        return json_rows(as_list(value)) if has_rows else json_example(value)
    if _has_masked_values(value):
        raise ValueError("is a masked array with values masked. Fill them in first, as with .filled(0)")
    is_typed = hasattr(value, "__array__") and not datatype.is_string
    array = np.asarray(value) if is_typed else _as_objects(value)
    if datatype.is_string:
        return _to_strings(array, datatype)
    if is_typed and _may_hide_missing_values(value, array):
        array = _as_objects(as_list(value))
    if array.dtype.kind in "OSUT":
        return _to_numbers(array.astype(object, copy=False), datatype)
    return _cast(array, datatype)


def as_list(column: Any) -> list[Any]:
    """The Python values in a column of pandas, Polars or Arrow. A missing one doesn't become NaN."""
    read = getattr(column, "to_pylist", None) or getattr(column, "to_list", None)
    if not read and hasattr(column, "columns"):  # iterating would give their names
        raise ValueError("is a data frame, but must be one column")
    return list(read() if read else column)


def from_json(values: object, datatype: Datatype) -> Array:
    """Like `convert`, for parsed JSON: floats may be spelled out, and true is not a number."""
    if type(values) is list and (packer := number_packer(datatype, (len(values),))):
        # Several times quicker than the rest, which is left the odd cases and the errors.
        with contextlib.suppress(*_PACKING_ERRORS):
            if math.isfinite(sum(values)) and bool not in set(map(type, values)):
                return np.frombuffer(packer.pack(*values), datatype.dtype)
    if datatype.is_json:
        return json_example(values)
    array = _as_objects(values)
    if datatype.is_string:
        return _to_strings(array, datatype)
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if bool in kinds and datatype.name != "bool":
        _refuse(next(item for item in items if type(item) is bool), datatype)
    if datatype.is_float:
        if math.inf in items or -math.inf in items:
            _check_no_literal_overflowed(items, datatype)
        if kinds & {str, type(None)}:
            array = _like(array, [_read_non_finite(item) for item in items])
    return _to_numbers(array, datatype)


@lru_cache(maxsize=1024)
def number_packer(datatype: Datatype, shape: tuple[int, ...]) -> struct.Struct | None:
    """Turns a tensor's numbers into its bytes, more quickly than NumPy. None if it can't be done this way."""
    count = math.prod(shape)
    is_possible = len(shape) <= MAX_RANK and all(0 <= size < 2**31 for size in shape) and count < 2**31
    return struct.Struct(f"<{count}{datatype.struct_code}") if datatype.struct_code and is_possible else None


def to_json(array: Array) -> list[Any]:
    """The flat values of `array` in strict JSON's terms: text, and non-finite floats spelled out."""
    flat = array.ravel()
    if flat.dtype.kind == "O":
        return [_to_text(item) for item in flat.tolist()]
    values: list[Any] = flat.tolist()
    # Any non-finite value makes the sum non-finite, and for few values this is quicker than NumPy.
    if not math.isfinite(sum(values)):
        for at in np.flatnonzero(~np.isfinite(flat)):
            values[at] = "NaN" if math.isnan(values[at]) else "Infinity" if values[at] > 0 else "-Infinity"
    return values


def _pack_plain_numbers(value: Any, datatype: Datatype) -> Array | None:
    """The quick way for a Python number or nested lists of them. None leaves the rest to the slow way."""
    shape: tuple[int, ...] = ()
    first = value
    while type(first) in _PLAIN_LISTS and first and len(shape) <= MAX_RANK:
        shape, first = (*shape, len(first)), first[0]
    if type(first) not in _PLAIN_NUMBERS or not (packer := number_packer(datatype, shape)):
        return None
    items = value if shape else [value]
    for size in shape[1:]:
        if not _PLAIN_LISTS.issuperset(map(type, items)) or set(map(len, items)) != {size}:
            return None
        items = list(itertools.chain.from_iterable(items))
    if not _PLAIN_NUMBERS.issuperset(map(type, items)):
        return None
    array = np.empty(shape, datatype.dtype)
    try:
        packer.pack_into(array.data, 0, *items)
    except _PACKING_ERRORS:
        return None
    return array


def _has_masked_values(value: object) -> bool:
    """NumPy drops a mask when it converts an array, or lists of them, and leaves whatever lay beneath."""
    if "numpy.ma" not in sys.modules:  # then there are no masked arrays
        return False
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return False
    level: list[Any] = [value]
    for _ in range(MAX_RANK + 1):
        if not any(map(_can_hold_arrays, set(map(type, level)))):
            break
        arrays = [item for item in level if isinstance(item, np.ndarray) and not item.dtype.names]
        if any(map(np.ma.is_masked, arrays)):
            return True
        lists = [item for item in level if _can_hold_arrays(type(item)) and not isinstance(item, np.ndarray)]
        level = list(itertools.chain(*lists, *(array.flat for array in arrays if array.dtype.hasobject)))
    return False


def _can_hold_arrays(kind: type) -> bool:
    return issubclass(kind, Sequence | np.ndarray) and not issubclass(kind, str | bytes | memoryview)


def _may_hide_missing_values(value: object, array: Array) -> bool:
    """A data frame's column turns its missing values into NaN when it becomes an array."""
    return _is_column(value) and array.dtype.kind == "f" and bool(np.isnan(array).any())


def _is_column(value: object) -> bool:
    return hasattr(value, "to_list") or hasattr(value, "to_pylist")


def _as_objects(value: object) -> Array:
    try:
        return np.asarray(value, dtype=object)
    except ValueError:
        raise ValueError("has rows of different shapes") from None


def _like(array: Array, items: list[Any]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(array.shape)


def _refuse(value: object, datatype: Datatype) -> NoReturn:
    if isinstance(value, list | tuple | np.ndarray):
        raise ValueError("has rows of different lengths")
    # pandas' to_dict() and to_json() put each column in an object, unless they are told otherwise.
    advice = ". Give bare values or lists, as pandas does with orient='records'" * isinstance(value, dict)
    raise ValueError(f"holds {brief(value)}, which doesn't fit {datatype.name}{advice}")


def _read_non_finite(item: object) -> object:
    return _NON_FINITE.get(item, item) if item is None or isinstance(item, str) else item


def _check_no_literal_overflowed(items: list[Any], datatype: Datatype) -> None:
    if any(type(item) is float and math.isinf(item) for item in items):
        raise ValueError(f"holds a number too large for {datatype.name}")


def _to_text(item: str | bytes) -> str:
    try:
        return item if isinstance(item, str) else item.decode()
    except UnicodeDecodeError:
        raise ValueError(f"holds {brief(item)}, which is not UTF-8 text") from None


def _to_bytes(item: str | bytes) -> bytes:
    try:
        return item.encode() if isinstance(item, str) else bytes(item)
    except UnicodeEncodeError:
        raise ValueError(f"holds {brief(item)}, which is not valid Unicode") from None


def _to_strings(array: Array, datatype: Datatype) -> Array:
    items, wants_bytes = array.ravel().tolist(), datatype.name == "bytes"
    kinds = set(map(type, items))
    try:
        if kinds == {str}:
            encoded = list(map(str.encode, items))  # which also finds what is not valid Unicode
            return _like(array, encoded) if wants_bytes else array
        if kinds == {bytes}:
            return array if wants_bytes else _like(array, list(map(bytes.decode, items)))
    except UnicodeError:
        pass  # going one by one names the string
    for item in items:
        if not isinstance(item, _STRINGS):
            _refuse(item, datatype)
    encoded = [_to_bytes(item) for item in items]
    return _like(array, encoded if wants_bytes else [_to_text(item) for item in encoded])


def _to_numbers(array: Array, datatype: Datatype) -> Array:
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if not kinds <= {int, float, NonFiniteToken}:
        items = [item.item() if isinstance(item, np.generic) else item for item in items]
        for item in items:
            if not isinstance(item, int | float):
                _refuse(item, datatype)
    if datatype.is_float:
        try:
            return _cast(np.array(items, np.float64).reshape(array.shape), datatype)
        except OverflowError:
            _refuse(max(items, key=abs), datatype)
    # One at a time, because passing through float64 would round integers beyond 2**53.
    if kinds != {int}:
        for item in items:
            if isinstance(item, float) and not item.is_integer():
                _refuse(float(item), datatype)
        items = list(map(int, items))
    if items:
        _check_range(min(items), max(items), datatype)
    return np.array(items, datatype.dtype).reshape(array.shape)


def _check_range(least: float, greatest: float, datatype: Datatype) -> None:
    if datatype.name == "bool":
        low, high = 0, 1
    else:
        low, high = np.iinfo(datatype.dtype).min, np.iinfo(datatype.dtype).max
    for value in (least, greatest):
        if not low <= value <= high:
            _refuse(value, datatype)


@np.errstate(all="ignore", over="raise")
def _cast_unless_overflow(array: Array, dtype: np.dtype[Any]) -> Array:
    return array.astype(dtype)


def _cast(array: Array, datatype: Datatype) -> Array:
    if array.dtype == datatype.dtype:
        return array
    source = datatype_of(array)
    if datatype.dtype.kind == "f" and source.name != "bfloat16":
        # NumPy notices an overflow as it casts, which saves three more passes over the values.
        try:
            return _cast_unless_overflow(array, datatype.dtype)
        except FloatingPointError:
            pass
    with np.errstate(all="ignore"):
        if source.name == "bfloat16":
            array = array.astype(np.float32)
        result = array.astype(datatype.dtype)
        if datatype.is_float:
            changed = np.isinf(result) & np.isfinite(array)
        else:
            changed = (array != np.trunc(array)) if source.is_float else np.False_
    if changed.any():
        _refuse(array[changed].flat[0].item(), datatype)
    if array.size and not datatype.is_float:
        _check_range(array.min().item(), array.max().item(), datatype)
    return result
