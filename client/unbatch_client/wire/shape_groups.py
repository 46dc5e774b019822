"""Sorts a request's rows into groups of one shape, since a tensor can't hold rows that differ.

The server and the SDK both run each group as a request of its own, and put the answers back in order.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from unbatch_client.errors import DeadlineExceeded, InvalidArgument, Unavailable, UnbatchError
from unbatch_client.wire.datatypes import Array, Datatype
from unbatch_client.wire.spec import fits_dims
from unbatch_client.wire.values import as_list, convert

NAMED_ROW = re.compile(r"\bRow (\d+): ")

Row: TypeAlias = Mapping[str, Any]  # one example's values, by input
Read: TypeAlias = Callable[[Any, Datatype], Array]  # raises a ValueError, as `convert` does


class RowSpec(NamedTuple):
    datatype: Datatype
    dims: tuple[int | str, ...]  # of one row
    batch_axis: int


class Group(NamedTuple):
    positions: list[int]  # of its rows in the request
    arrays: dict[str, Array]


def rows_in(
    columns: Mapping[str, object], specs: Mapping[str, RowSpec], optional: Collection[str]
) -> list[Row]:
    """Cuts whole inputs into rows. Returns none if an input is unknown, or can't be cut."""
    try:
        by_name = {
            name: _unstacked(column, specs[name].batch_axis)
            for name, column in columns.items()
            if column is not None or name not in optional
        }
    except (KeyError, TypeError, ValueError):
        return []
    if len(set(map(len, by_name.values()))) > 1:
        shapes = [{_shape(row, len(specs[name].dims)) for row in rows} for name, rows in by_name.items()]
        if max(map(len, shapes)) == 1:  # this may be one example, and not rows at all
            return []
        counts = " and ".join(f"{name!r} has {len(rows)}" for name, rows in by_name.items())
        raise InvalidArgument(f"Inputs must have the same number of rows, but {counts}.")
    return [dict(zip(by_name, values, strict=True)) for values in zip(*by_name.values(), strict=True)]


def positions_by_shape(rows: Sequence[Row], specs: Mapping[str, RowSpec]) -> list[list[int]]:
    """The rows that give the same inputs, in the same shapes. Each list is in order."""
    alike: dict[object, list[int]] = {}
    ranks = [(name, len(spec.dims)) for name, spec in specs.items()]
    for at, row in enumerate(rows):
        shapes = tuple([_shape(row[name], rank) if name in row else None for name, rank in ranks])
        alike.setdefault(shapes, []).append(at)
    return list(alike.values())


def stack_group(
    rows: Sequence[Row], positions: list[int], specs: Mapping[str, RowSpec], read: Read = convert
) -> Group:
    """Stacks the rows at these positions into whole inputs of the declared types."""
    arrays = {}
    for name in rows[positions[0]]:
        datatype, dims, batch_axis = specs[name]
        values = [rows[at][name] for at in positions]
        are_arrays = dims and all(
            type(each) is np.ndarray and each.dtype == values[0].dtype for each in values
        )
        try:
            array = read(np.stack(values) if are_arrays else values, datatype)
        except ValueError as error:
            raise InvalidArgument(f"Input {name!r} {error}.") from None
        shape = array.shape[1:]
        if not fits_dims(shape, dims):
            raise InvalidArgument(
                f"Row {positions[0]}: Input {name!r} has shape {list(shape)}, "
                f"but one row is [{', '.join(map(str, dims))}]."
            )
        arrays[name] = np.moveaxis(array, 0, batch_axis) if batch_axis else array
    return Group(positions, arrays)


def with_request_row(error: UnbatchError, positions: Sequence[int]) -> str:
    """The text of an error that some of a request's rows met, numbered as in the whole request."""
    text = str(error)
    if len(positions) == 1:
        return f"Row {positions[0]}: {text}" if error.status in (400, 500) else text
    if (named := NAMED_ROW.search(text)) and len(named[1]) < 10 and int(named[1]) < len(positions):
        return f"{text[: named.start()]}Row {positions[int(named[1])]}: {text[named.end() :]}"
    return text


def whole_error(error: UnbatchError, positions: Sequence[int], *, was_computed: bool) -> UnbatchError:
    """The error of a request one of whose groups failed. `was_computed` says whether another had run."""
    if was_computed and isinstance(error, Unavailable):  # Unavailable promises that nothing ran
        return DeadlineExceeded(f"{error} Part of it was computed.")
    error.args = (with_request_row(error, positions),)
    return error


def must_run_whole(model_name: str, reason: str = "") -> InvalidArgument:
    return InvalidArgument(
        f"Model {model_name!r} may mix its rows, so a request must run whole, but the rows of this one "
        f"differ in shape. Give them one shape, or send each shape in a request of its own. {reason}".strip()
    )


def _unstacked(column: object, axis: int) -> list[Any]:
    if isinstance(column, str | bytes | Mapping) or not hasattr(column, "__getitem__"):
        raise TypeError("It has no rows.")
    items = as_list(column)
    if not axis:
        return items
    return [list(row) for row in zip(*[_unstacked(item, axis - 1) for item in items], strict=True)]


def _shape(value: Any, rank: int) -> tuple[int, ...]:
    """A row's shape, judged by the first item at each level. Converting it checks the other items."""
    shape: tuple[int, ...] = ()
    while len(shape) < rank:
        if hasattr(value, "shape"):
            return (*shape, *value.shape)
        if not isinstance(value, Sequence) or isinstance(value, str | bytes):
            break
        shape, value = (*shape, len(value)), value[0] if len(value) else None
    return shape
