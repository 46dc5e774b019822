"""Gathers single rows into packs."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from unbatch_client.errors import InvalidArgument
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Pack, fit_shapes, rows_per_pack
from unbatch_client.wire.datatypes import Array

MAX_PACK_BYTES = 4 << 20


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
        self._rows_per_pack = rows_per_pack(model, max_rows)
        self._columns: defaultdict[str, list[Array]] = defaultdict(list)  # the rows that wait for more
        self._key: list[tuple[str, object]] = []  # what those rows have in common
        self._last_was_exact = False
        self._row_count = self._bytes = 0
        self._packed_rows = 0

    def add(self, row: object) -> None:
        model = self._model
        is_exact = type(row) is np.ndarray and (row.dtype, row.shape) == model.exact_row
        arrays: dict[str, Any] = {model.main_inputs[0]: row} if is_exact else self._checked(row)
        if not (is_exact and self._last_was_exact):
            self._start_pack_if_unlike(arrays)
        for name, array in arrays.items():
            self._columns[name].append(array.copy())  # the source may reuse its buffer
        self._last_was_exact = is_exact
        self._row_count += 1
        self._bytes += row.nbytes if is_exact else size_in_bytes(arrays)  # type: ignore[attr-defined]
        if self._row_count == self._rows_per_pack or self._bytes >= self._max_bytes:
            self.flush()

    def add_refused(self, refusal: InvalidArgument) -> None:
        """Gives a row that `add` refused its place in the order."""
        self.flush()
        self._finish(1, {}, refusal)

    def limit_to(self, max_rows: int) -> None:
        """Changes the most rows in a pack, even for the rows that are waiting."""
        self._max_rows, self._rows_per_pack = max_rows, rows_per_pack(self._model, max_rows)
        if self._row_count >= self._rows_per_pack:
            self.flush()

    def switch_to(self, model: ModelMetadata) -> None:
        """Checks later rows against `model`."""
        self.flush()
        self._model, self._last_was_exact = model, False
        self.limit_to(self._max_rows)

    def flush(self) -> None:
        """Packs the rows that are waiting, however few they are."""
        columns, row_count, step = self._columns, self._row_count, self._rows_per_pack
        self._columns, self._row_count, self._bytes = defaultdict(list), 0, 0
        for start in range(0, row_count, step):
            inputs = {}
            for name, column in columns.items():
                axis = self._model.inputs[name].batch_axis
                inputs[name] = column[start] if axis is None else _stack(column[start : start + step], axis)
            self._finish(min(step, row_count - start), inputs)

    def take_finished(self) -> Iterator[Pack]:
        while self.finished:
            yield self.finished.popleft()

    def _start_pack_if_unlike(self, arrays: dict[str, Array]) -> None:
        inputs, key = self._model.inputs, []
        for name, array in arrays.items():
            key.append((name, array.tolist() if inputs[name].shared else array.shape))
        if key != self._key:
            self.flush()
        self._key = key

    def _checked(self, row: object) -> dict[str, Array]:
        try:
            arrays = self._model.arrays(row, rounded=False, is_one_example=True)
            return fit_shapes(self._model, arrays, has_rows=False)
        except InvalidArgument as error:
            raise InvalidArgument(f"Row {self._packed_rows + self._row_count}: {error}") from None

    def _finish(
        self, row_count: int, inputs: dict[str, Array], refusal: InvalidArgument | None = None
    ) -> None:
        self.finished.append(Pack(self._model, self._packed_rows, row_count, inputs, refusal))
        self._packed_rows += row_count


def size_in_bytes(arrays: Mapping[str, Array]) -> int:
    size = 0
    for array in arrays.values():
        size += sum(map(len, array.flat)) if array.dtype.hasobject else array.nbytes
    return size


def _stack(rows: list[Array], axis: int) -> Array:
    # Types differ only for a float input, whose rows keep the types that they came in.
    if len({row.dtype for row in rows}) > 1:
        rows = [row.astype(np.float64) for row in rows]
    # Unlike np.stack, this runs no Python for each row. It would nest arrays of objects, though.
    return np.stack(rows, axis) if axis or rows[0].dtype.hasobject else np.array(rows)
