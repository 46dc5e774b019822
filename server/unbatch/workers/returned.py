"""Finds each output in what a model returned: one value, a dict, a dict for each row, or a data frame."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from unbatch.models.spec import TensorSpec
from unbatch_client.wire.values import as_list


class BadOutput(Exception):
    pass


def batch_by_name(returned: Any, declared: Mapping[str, TensorSpec]) -> tuple[Mapping[str, Any], bool]:
    """A batch's outputs, and whether each is a list with an item for each row."""
    if type(returned) is not np.ndarray:
        if isinstance(returned, Mapping):
            _check_names(returned.keys(), declared)
            return returned, False
        if _is_dict_for_each_row(returned) and not _is_one_json_output(declared):
            rows = [row_by_name(row, declared) for row in returned]
            return {name: [row[name] for row in rows] for name in declared}, True
        if (columns := _columns_of_frame(returned)) is not None:
            _check_names(columns, declared)
            return {name: as_list(returned[name]) for name in declared}, True
    return _as_only_output(returned, declared), False


def row_by_name(returned: Any, declared: Mapping[str, TensorSpec]) -> Mapping[str, Any]:
    if isinstance(returned, Mapping) and not _is_one_json_output(declared):
        _check_names(returned.keys(), declared)
        return returned
    return _as_only_output(returned, declared)


def _is_one_json_output(declared: Mapping[str, TensorSpec]) -> bool:
    """Then a row's dict is its value, whatever its keys are."""
    return len(declared) == 1 and next(iter(declared.values())).datatype.is_json


def _is_dict_for_each_row(returned: object) -> bool:
    return isinstance(returned, list | tuple) and bool(returned) and isinstance(returned[0], Mapping)


def _columns_of_frame(returned: Any) -> list[str] | None:
    """The column names of a table from pandas, Polars or Arrow, none of which is imported here."""
    columns = getattr(
        returned, "column_names" if hasattr(type(returned), "column_names") else "columns", None
    )
    return None if columns is None else list(columns)


def _check_names(names: Collection[str], declared: Mapping[str, TensorSpec]) -> None:
    if len(names) != len(declared) or declared.keys() != set(names):
        raise BadOutput(f"The model returned {list(names)}, but declares {list(declared)}.")


def _as_only_output(returned: object, declared: Mapping[str, TensorSpec]) -> dict[str, Any]:
    if len(declared) > 1:
        raise BadOutput(f"The model returned {type(returned).__name__}, not a dict of {list(declared)}.")
    return dict.fromkeys(declared, returned)
