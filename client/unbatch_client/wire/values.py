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
from functools import lru_cache
from typing import Any

import numpy as np

from unbatch_client.wire.casts import (
    cast_numbers,
    objects_to_numbers,
    objects_to_strings,
    refuse,
    shaped_like,
    to_text,
)
from unbatch_client.wire.datatypes import Array, Datatype
from unbatch_client.wire.json_rows import json_example, json_rows
from unbatch_client.wire.missing_values import has_masked_values, is_column, may_hide_missing_values

MAX_RANK = 32
# What a packer raises for the wrong number of values, or for one that its type can't hold as it is.
_PACKING_ERRORS = (struct.error, OverflowError, TypeError)
_PLAIN_LISTS, _PLAIN_NUMBERS = frozenset({list, tuple}), frozenset({int, float})

# How JSON spells the floats that it lacks. kserve's client sends NaN as null.
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf, None: math.nan}


class NonFiniteToken(float):
    """A bare NaN or Infinity in JSON, as opposed to a literal such as 1e999 that overflowed."""


def convert(value: object, datatype: Datatype) -> Array:
    """An array, a scalar or nested lists as an array of `datatype`, copied only if need be."""
    if not datatype.is_string:
        if type(value) is np.ndarray and value.dtype is datatype.dtype:
            return value
        if type(value) is np.ndarray and value.dtype.kind in "fiub":
            return cast_numbers(value, datatype)
        if (packed := _pack_plain_numbers(value, datatype)) is not None:
            return packed
    if datatype.is_json:
        has_rows = isinstance(value, list | tuple) or is_column(value) or getattr(value, "ndim", 0) > 0
        return json_rows(as_list(value)) if has_rows else json_example(value)
    if has_masked_values(value, MAX_RANK):
        raise ValueError("is a masked array with values masked. Fill them in first, as with .filled(0)")
    is_typed = hasattr(value, "__array__") and not datatype.is_string
    array = np.asarray(value) if is_typed else _as_objects(value)
    if datatype.is_string:
        return objects_to_strings(array, datatype)
    if is_typed and may_hide_missing_values(value, array):
        array = _as_objects(as_list(value))
    if array.dtype.kind in "OSUT":
        return objects_to_numbers(array.astype(object, copy=False), datatype)
    return cast_numbers(array, datatype)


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
        return objects_to_strings(array, datatype)
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if bool in kinds and datatype.name != "bool":
        refuse(next(item for item in items if type(item) is bool), datatype)
    if datatype.is_float:
        if math.inf in items or -math.inf in items:
            _check_no_literal_overflowed(items, datatype)
        if kinds & {str, type(None)}:
            array = shaped_like(array, [_read_non_finite(item) for item in items])
    return objects_to_numbers(array, datatype)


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
        return [to_text(item) for item in flat.tolist()]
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


def _as_objects(value: object) -> Array:
    try:
        return np.asarray(value, dtype=object)
    except ValueError:
        raise ValueError("has rows of different shapes") from None


def _read_non_finite(item: object) -> object:
    return _NON_FINITE.get(item, item) if item is None or isinstance(item, str) else item


def _check_no_literal_overflowed(items: list[Any], datatype: Datatype) -> None:
    if any(type(item) is float and math.isinf(item) for item in items):
        raise ValueError(f"holds a number too large for {datatype.name}")
