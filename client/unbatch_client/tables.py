"""Data frames, dicts of columns and records, recognised by their attributes so that no library is imported.

Iterating over a frame or a dict gives its column names, which a text model would gladly compute.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.values import as_list

_STRINGS = (str, bytes, bytearray, memoryview)


def named_values(value: Any, input_names: Collection[str]) -> Mapping[str, object] | None:
    """The values of a dict, or of a frame or record that names an input. Otherwise None."""
    if isinstance(value, Mapping):
        return value
    if _is_frame(value):
        return _columns(value) if _names_an_input(_column_names(value), input_names) else None
    if isinstance(value, tuple) and _names_an_input(fields := getattr(value, "_fields", ()), input_names):
        return dict(zip(fields, value, strict=True))
    # A pandas Series has keys, and NumPy's structured arrays and their rows have names.
    labels = value.keys() if hasattr(value, "keys") else getattr(getattr(value, "dtype", None), "names", None)
    if labels is not None and _names_an_input(labels, input_names):
        return {label: value[label] for label in labels}
    return None


def unnamed_values(value: object) -> object:
    """A frame as a list of rows, in which a missing value doesn't become NaN. Anything else as it is."""
    return list(_TableRows(_columns(value), are_named=False)) if _is_frame(value) else value


def rows_of(source: Any, input_names: Collection[str]) -> Iterable[object]:
    """The examples in what was given to `map`."""
    if isinstance(source, Mapping):
        return _TableRows(source, are_named=True)
    if _is_frame(source):
        return _TableRows(_columns(source), are_named=_names_an_input(_column_names(source), input_names))
    if not _is_iterable(source):
        raise InvalidArgument(
            f"map takes many rows, but was given one {type(source).__name__}: {brief(source)}. "
            "Put it in a list, or call infer."
        )
    rows: Iterable[object] = source
    return rows


def is_in_memory(rows: object) -> bool:
    """Whether what `rows_of` gave can be read ahead: that takes no time, can't fail, and reuses no buffer."""
    if isinstance(rows, _TableRows):
        return all(map(is_in_memory, rows.columns.values()))
    return type(rows) in (list, tuple, np.ndarray) or hasattr(rows, "to_list")


class _TableRows:
    """A table's rows: dicts if the columns are named after inputs, and otherwise tuples for the one input."""

    def __init__(self, columns: Mapping[str, Any], are_named: bool) -> None:
        for name, column in columns.items():
            if not (_is_iterable(column) and isinstance(column, Sized)) or isinstance(column, Mapping | set):
                raise InvalidArgument(
                    f"map reads a dict as columns, but {brief(name)} is {brief(column)}. "
                    "Give each name a list with a value for each row, or give a list of dicts."
                )
        self.columns = {name: rows_of(column, ()) for name, column in columns.items()}
        self._lengths = {name: len(column) for name, column in columns.items()}
        if len(set(self._lengths.values())) > 1:
            raise InvalidArgument(f"The columns have different lengths: {brief(self._lengths)}.")
        self._are_named = are_named

    def __len__(self) -> int:
        return max(self._lengths.values(), default=0)

    def __iter__(self) -> Iterator[object]:
        for values in zip(*self.columns.values(), strict=True):
            yield dict(zip(self.columns, values, strict=True)) if self._are_named else values


def _is_iterable(value: object) -> bool:
    is_single = isinstance(value, _STRINGS) or getattr(value, "ndim", None) == 0
    return not is_single and (isinstance(value, Iterable) or hasattr(value, "__getitem__"))


def _is_frame(value: object) -> bool:
    return hasattr(value, "columns")


def _names_an_input(labels: Collection[object], input_names: Collection[str]) -> bool:
    return any(name in labels for name in input_names)


def _column_names(frame: Any) -> list[Any]:
    return list(getattr(frame, "column_names", frame.columns))  # Arrow's `columns` are the values


def _with_nones(column: Any) -> list[Any]:
    """pandas marks a missing value with NA, NaT or NaN. Only in a column of NumPy's floats is NaN a value."""
    dtype = getattr(column, "dtype", None)
    if not hasattr(column, "isna") or (isinstance(dtype, np.dtype) and dtype.kind in "fiub"):
        return as_list(column)
    return [None if is_missing else value for value, is_missing in zip(column, column.isna(), strict=True)]


def _columns(frame: Any) -> dict[str, list[Any]]:
    names = _column_names(frame)
    if len(set(names)) < len(names):
        raise InvalidArgument(f"The data frame has columns of the same name: {brief(names)}.")
    try:
        return {name: _with_nones(frame[name]) for name in names}
    except TypeError:
        raise InvalidArgument(
            f"The columns of this {type(frame).__name__} can't be read. Give its rows as dicts."
        ) from None
