"""Reading the operations' arguments. Each check raises InvalidArgument with the argument's name."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unbatch.core.rows import BatchIndex, Tensor
from unbatch_client.errors import InvalidArgument, brief


class Layout(NamedTuple):
    """What tensors must have in common to be joined."""

    dtype: Any
    shape: tuple[int, ...]
    device: Any

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        return cls(element_type(tensor.dtype), tensor.shape, tensor.device)

    @classmethod
    def of_row(cls, tensor: Tensor) -> "Layout":
        return cls(element_type(tensor.dtype), tensor.shape[1:], tensor.device)

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)} on {self.device}"


def element_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype without a string's width, which only reflects the longest string in the array."""
    return np.dtype(dtype.kind) if dtype.kind in "US" else dtype


def as_tensor(name: str, value: object) -> Tensor:
    """An array stays as it is, on its device. Anything else becomes a NumPy array."""
    if hasattr(value, "__array_function__"):
        return value
    try:
        return np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{name} cannot be read as an array: {error}") from error


def as_rows(name: str, value: object) -> Tensor:
    tensor = as_tensor(name, value)
    if tensor.ndim == 0:
        raise InvalidArgument(
            f"{name} must have rows along its first axis, but is the scalar {brief(value)}."
        )
    return tensor


def as_request(values: Sequence[object]) -> tuple[Tensor, ...]:
    """One caller's tensors, which must have the same number of rows."""
    if not values:
        raise InvalidArgument("There is nothing to batch. Pass at least one tensor.")
    tensors = tuple([as_rows(f"Tensor {at}", value) for at, value in enumerate(values)])
    row_counts = list(map(len, tensors))
    if len(set(row_counts)) > 1:
        raise InvalidArgument(f"A request's tensors must have equal numbers of rows, but have {row_counts}.")
    return tensors


def as_integer(name: str, value: Any, *, at_least: int | None = None) -> int:
    # A scalar may come as a NumPy or CuPy value.
    scalar = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(scalar, bool) or not isinstance(scalar, int):
        raise InvalidArgument(f"{name} must be an integer, not {brief(value)}.")
    if at_least is not None and scalar < at_least:
        raise InvalidArgument(f"{name} must be at least {at_least}, not {scalar}.")
    return scalar


def as_integers(name: str, value: object, *, at_least: int) -> list[int]:
    vector = as_tensor(name, value)
    if vector.ndim != 1:
        raise InvalidArgument(f"{name} must be a list of integers, not {brief(value)}.")
    return [as_integer(f"Each of {name}", item, at_least=at_least) for item in vector.tolist()]


def as_batch_index(value: object, batch_rows: int) -> BatchIndex:
    """An index whose ranges run end to end from row 0, and stay inside the batch."""
    table = as_tensor("batch_index", value)
    if table.ndim != 2 or table.shape[1] != 3 or (table.size and table.dtype.kind not in "iu"):
        raise InvalidArgument(f"batch_index must be integers of shape [n, 3], not {Layout.of(table)}.")
    index: BatchIndex = [(id, start, end) for id, start, end in table.tolist()]
    next_row = 0
    for id, start, end in index:
        if start != next_row or end < start:
            raise InvalidArgument(
                f"batch_index gives id {id} the rows from {start} to {end}, but ranges must run "
                f"end to end from row 0, so this one must run forward from {next_row}."
            )
        next_row = end
    if next_row > batch_rows:
        raise InvalidArgument(f"batch_index covers {next_row} rows, but the batch has {batch_rows}.")
    if len({id for id, _, _ in index}) < len(index):
        raise InvalidArgument(f"batch_index lists an id twice: {brief(index)}.")
    return index


def require_alike(what: str, layouts: Sequence[Layout]) -> None:
    for at, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise InvalidArgument(f"{what} must be alike, but number 0 is {layouts[0]} and {at} is {layout}.")
