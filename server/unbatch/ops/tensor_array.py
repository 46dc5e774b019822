"""TensorArray: a list of tensors, each written once.

Every method checks all that it needs before it changes anything, so a failed call has no effect.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from unbatch.core.rows import Tensor, gather, split_lengths
from unbatch.ops.arguments import (
    Layout,
    as_integer,
    as_integers,
    as_rows,
    as_tensor,
    element_type,
    require_alike,
)
from unbatch.ops.errors import Unimplemented
from unbatch_client.errors import InvalidArgument, brief

PartialShape: TypeAlias = Sequence[int | None] | None  # None or -1 is any size; None alone, any shape
_ANY_SIZE = -1


class Concatenated(NamedTuple):
    value: Tensor
    lengths: NDArray[np.int64]


class TensorArray:
    """Holds the tensors it is given, or views of them, and copies only to concatenate."""

    def __init__(
        self,
        dtype: DTypeLike,
        size: int = 0,
        *,
        element_shape: PartialShape = None,
        dynamic_size: bool = False,
        clear_after_read: bool = True,
        identical_element_shapes: bool = False,
    ) -> None:
        self.dtype = _as_dtype(dtype)
        self._size = as_integer("size", size, at_least=0)
        self._element_shape = _as_shape("element_shape", element_shape)
        self._dynamic_size = dynamic_size
        self._clear_after_read = clear_after_read
        self._identical_element_shapes = identical_element_shapes
        self._elements: dict[int, Tensor] = {}
        self._indexes_read: set[int] = set()
        self._zero: Tensor = np.zeros((), self.dtype)  # on the device where zeros are to be made
        self._is_closed = False

    def size(self) -> int:
        self._require_open()
        return self._size

    def write(self, index: int, value: Tensor) -> None:
        self._require_open()
        index = self._as_index(index, may_grow=self._dynamic_size)
        tensor = as_tensor("value", value)
        self._require_dtype(tensor.dtype)
        self._store({index: tensor})

    def split(self, value: Tensor, lengths: Sequence[int] | Tensor) -> None:
        """Writes every element: element `i` is a view of the next `lengths[i]` rows of `value`."""
        self._require_open()
        tensor = as_rows("value", value)
        self._require_dtype(tensor.dtype)
        row_counts = as_integers("lengths", lengths, at_least=0)
        if sum(row_counts) != len(tensor):
            raise InvalidArgument(f"lengths add up to {sum(row_counts)}, but value has {len(tensor)} rows.")
        if len(row_counts) < self._size or (len(row_counts) > self._size and not self._dynamic_size):
            raise InvalidArgument(f"There are {len(row_counts)} lengths for an array of size {self._size}.")
        self._store(dict(enumerate(split_lengths(tensor, row_counts))))

    def read(self, index: int, *, dtype: DTypeLike | None = None) -> Tensor:
        """An element that was never written reads as zeros, if its shape is known."""
        self._require_open()
        self._require_dtype(dtype)
        index = self._as_index(index, may_grow=False)
        element = self._peek(index)
        self._mark_read(index)
        return element

    def concat(
        self, *, dtype: DTypeLike | None = None, element_shape_except0: PartialShape = None
    ) -> Concatenated:
        """Reads every element, and joins them along the first axis. The inverse of `split`."""
        self._require_open()
        self._require_dtype(dtype)
        row_shape = _as_shape("element_shape_except0", element_shape_except0)
        if self._size == 0:
            if row_shape is None or _ANY_SIZE in row_shape:
                raise Unimplemented("To concatenate no elements, give every size in element_shape_except0.")
            return Concatenated(self._zeros((0, *row_shape)), np.zeros(0, np.int64))

        elements = [as_rows(f"Element {index}", self._peek(index)) for index in range(self._size)]
        require_alike("The elements' rows", [Layout.of_row(element) for element in elements])
        _require_shape("A row", elements[0].shape[1:], row_shape)
        result = Concatenated(gather(elements), np.array([len(element) for element in elements], np.int64))
        for index in range(self._size):
            self._mark_read(index)
        return result

    def close(self) -> None:
        """Lets go of the elements. Afterwards only `close` succeeds."""
        self._is_closed = True
        self._elements.clear()
        self._indexes_read.clear()

    def _store(self, elements: dict[int, Tensor]) -> None:
        element_shape = self._element_shape
        for index, element in elements.items():
            if index in self._indexes_read:
                raise InvalidArgument(f"Element {index} has been read, so it can no longer be written.")
            if index in self._elements:
                raise InvalidArgument(f"Element {index} has been written already.")
            _require_shape(f"Element {index}", element.shape, element_shape)
            if self._identical_element_shapes:
                element_shape = element.shape
        if elements:
            last = max(elements)
            self._zero = np.zeros_like(elements[last], shape=())
            self._size = max(self._size, last + 1)
            self._element_shape = element_shape
            self._elements |= elements

    def _peek(self, index: int) -> Tensor:
        if index in self._elements:
            return self._elements[index]
        if self._clear_after_read and index in self._indexes_read:
            raise InvalidArgument(f"Element {index} was cleared when it was read. See clear_after_read.")
        if self._element_shape is None or _ANY_SIZE in self._element_shape:
            raise InvalidArgument(
                f"Element {index} was never written. To read it as zeros, give every size in element_shape."
            )
        return self._zeros(self._element_shape)

    def _mark_read(self, index: int) -> None:
        self._indexes_read.add(index)
        if self._clear_after_read:
            self._elements.pop(index, None)

    def _zeros(self, shape: tuple[int, ...]) -> Tensor:
        return np.zeros_like(self._zero, shape=shape)

    def _as_index(self, index: int, may_grow: bool) -> int:
        index = as_integer("index", index, at_least=0)
        if index >= self._size and not may_grow:
            raise InvalidArgument(f"index is {index}, but the array's size is {self._size}.")
        return index

    def _require_open(self) -> None:
        if self._is_closed:
            raise InvalidArgument("The TensorArray is closed.")

    def _require_dtype(self, dtype: DTypeLike | None) -> None:
        if dtype is not None and _as_dtype(dtype) != self.dtype:
            raise InvalidArgument(f"The TensorArray holds {self.dtype.name}, not {_as_dtype(dtype).name}.")


def _as_dtype(dtype: DTypeLike) -> np.dtype[np.generic]:
    try:
        return element_type(np.dtype(dtype))
    except TypeError as error:
        raise InvalidArgument(f"dtype must be a NumPy dtype, not {brief(dtype)}.") from error


def _as_shape(name: str, shape: PartialShape) -> tuple[int, ...] | None:
    if shape is None:
        return None
    sizes = [_ANY_SIZE if size is None else size for size in shape] if np.iterable(shape) else shape
    return tuple(as_integers(name, sizes, at_least=_ANY_SIZE))


def _require_shape(what: str, shape: tuple[int, ...], wanted: tuple[int, ...] | None) -> None:
    if wanted is None:
        return
    if len(shape) != len(wanted) or any(
        want not in (size, _ANY_SIZE) for size, want in zip(shape, wanted, strict=True)
    ):
        raise InvalidArgument(f"{what} has shape {list(shape)}, which does not fit {list(wanted)}.")
