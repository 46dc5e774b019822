"""Finds missing values, which NumPy would silently turn into numbers."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from unbatch_client.wire.datatypes import Array


def has_masked_values(value: object, max_rank: int) -> bool:
    """NumPy drops a mask when it converts an array, or lists of them, and leaves whatever lay beneath."""
    if "numpy.ma" not in sys.modules:  # then there are no masked arrays
        return False
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return False
    level: list[Any] = [value]
    for _ in range(max_rank + 1):
        if not any(map(_can_hold_arrays, set(map(type, level)))):
            break
        arrays = [item for item in level if isinstance(item, np.ndarray) and not item.dtype.names]
        if any(map(np.ma.is_masked, arrays)):
            return True
        lists = [item for item in level if _can_hold_arrays(type(item)) and not isinstance(item, np.ndarray)]
        level = list(itertools.chain(*lists, *(array.flat for array in arrays if array.dtype.hasobject)))
    return False


def may_hide_missing_values(value: object, array: Array) -> bool:
    """A data frame's column turns its missing values into NaN when it becomes an array."""
    return is_column(value) and array.dtype.kind == "f" and bool(np.isnan(array).any())


def is_column(value: object) -> bool:
    """Whether it is a column of pandas, Polars or Arrow."""
    return hasattr(value, "to_list") or hasattr(value, "to_pylist")


def _can_hold_arrays(kind: type) -> bool:
    return issubclass(kind, Sequence | np.ndarray) and not issubclass(kind, str | bytes | memoryview)
