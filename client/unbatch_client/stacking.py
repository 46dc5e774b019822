"""Gathers single rows into packs."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from unbatch_client.errors import InvalidArgument
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Pack, fit_shapes, rows_per_pack
from unbatch_client.wire.datatypes import Array

MAX_PACK_BYTES = 4 << 20
_PLAIN_TYPES = {bool, int, float, str, bytes, list, tuple}


class RowStacker:
    """Stacks consecutive rows of equal shapes, and keeps the finished packs until they are taken.

    It never pads, since only the model knows with what. Nor does it round, since the model's types
    may have changed by the time that a pack is sent.
    """

    def __init__(self, model: ModelMetadata, max_rows: int, max_bytes: float = MAX_PACK_BYTES) -> None:
        self.finished: deque[Pack] = deque()
        self._model = model
        self._max_rows = max_rows
        self._max_bytes = max_bytes
        self.rows_per_pack = rows_per_pack(model, max_rows)
        self._rows: list[dict[str, Array]] = []  # these wait for more
        self._key: list[object] = []  # what those rows have in common
        self._bytes = 0
        self._packed_rows = 0
        self._last_was_full = False

    def add(self, row: object) -> None:
        model = self._model
        if type(row) is np.ndarray and (row.dtype, row.shape) == model.exact_row:
            arrays = {model.main_inputs[0]: row}
        else:
            arrays = self._checked(row)
        key: list[object] = []
        for name, array in arrays.items():
            arrays[name] = array.copy()  # the source may reuse its buffer
            key += name, array.tolist() if model.inputs[name].shared else array.shape
        if key != self._key:
            self.flush()
        self._rows.append(arrays)
        self._key = key
        self._bytes += size_in_bytes(arrays)
        if len(self._rows) == self.rows_per_pack or self._bytes >= self._max_bytes:
            self.flush()

    def add_pack(self, rows: Sequence[Any]) -> bool:
        """Converts a pack's worth of rows together, which is far quicker. If it can't, it takes none.

        It tries only after a full pack, which shows that rows are small and alike.
        """
        model = self._model
        if self._rows or not self._last_was_full or len(rows) < 2:
            return False
        try:
            arrays = fit_shapes(model, model.arrays(_columns(model, rows), rounded=False), has_rows=True)
        except (InvalidArgument, KeyError, ValueError):
            return False
        if size_in_bytes(arrays) >= self._max_bytes:
            return False
        for name, array in arrays.items():
            if axis := model.inputs[name].batch_axis:
                arrays[name] = np.moveaxis(array, 0, axis)
        self._finish(len(rows), arrays)
        return True

    def add_refused(self, refusal: InvalidArgument) -> None:
        """Gives a row that `add` refused its place in the order."""
        self.flush()
        self._finish(1, {}, refusal)

    def limit_to(self, max_rows: int) -> None:
        """Changes the most rows in a pack, even for the rows that are waiting."""
        self._max_rows, self.rows_per_pack = max_rows, rows_per_pack(self._model, max_rows)
        if len(self._rows) >= self.rows_per_pack:
            self.flush()

    def switch_to(self, model: ModelMetadata) -> None:
        """Checks later rows against `model`."""
        self.flush()
        self._model = model
        self.limit_to(self._max_rows)

    def flush(self) -> None:
        """Packs the rows that are waiting, however few they are."""
        waiting, self._rows, self._bytes = self._rows, [], 0
        for start in range(0, len(waiting), self.rows_per_pack):
            rows, inputs = waiting[start : start + self.rows_per_pack], {}
            for name, first in rows[0].items():
                axis = self._model.inputs[name].batch_axis
                inputs[name] = first if axis is None else _stack([row[name] for row in rows], axis)
            self._finish(len(rows), inputs)

    def take_finished(self) -> Iterator[Pack]:
        while self.finished:
            yield self.finished.popleft()

    def _checked(self, row: object) -> dict[str, Array]:
        try:
            arrays = self._model.arrays(row, rounded=False, is_one_example=True)
            return fit_shapes(self._model, arrays, has_rows=False)
        except InvalidArgument as error:
            raise InvalidArgument(f"Row {self._packed_rows + len(self._rows)}: {error}") from None

    def _finish(
        self, row_count: int, inputs: dict[str, Array], refusal: InvalidArgument | None = None
    ) -> None:
        self.finished.append(Pack(self._model, self._packed_rows, row_count, inputs, refusal))
        self._packed_rows += row_count
        self._last_was_full = row_count == self.rows_per_pack


def size_in_bytes(arrays: Mapping[str, Array]) -> int:
    size = 0
    for array in arrays.values():
        size += sum(map(len, array.flat)) if array.dtype.hasobject else array.nbytes
    return size


def _columns(model: ModelMetadata, rows: Sequence[Any]) -> dict[str, object]:
    """Each input's values. Raises KeyError or ValueError unless all the rows are plain and alike."""
    if set(map(type, rows)) == {dict} and len(set(map(len, rows))) == 1:
        columns = {name: [row[name] for row in rows] for name in rows[0]}
    else:
        (name,) = model.main_inputs
        columns = {name: list(rows)}
    if model.json_inputs or any(model.inputs[name].shared for name in columns):
        raise ValueError
    return {name: _column(values) for name, values in columns.items()}


def _column(values: list[Any]) -> object:
    kinds = set(map(type, values))
    if kinds <= _PLAIN_TYPES:
        return values
    if len(kinds) == 1 and (kinds == {np.ndarray} or isinstance(values[0], np.number)):
        (dtype,) = {value.dtype for value in values}
        if dtype.kind in "fiub":
            return np.array(values)
    raise ValueError


def _stack(rows: list[Array], axis: int) -> Array:
    # Types differ only for a float input, whose rows keep the types that they came in.
    if len({row.dtype for row in rows}) > 1:
        rows = [row.astype(np.float64) for row in rows]
    # Unlike np.stack, this runs no Python for each row. It would nest arrays of objects, though.
    return np.stack(rows, axis) if axis or rows[0].dtype.hasobject else np.array(rows)
