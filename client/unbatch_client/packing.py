"""Single rows into requests, and answers back into single rows."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from unbatch_client.errors import InvalidArgument, UnbatchError
from unbatch_client.metadata import ModelMetadata, TensorMetadata
from unbatch_client.result import Result
from unbatch_client.wire.datatypes import Array

DEFAULT_ROWS_PER_REQUEST = 64
MAX_PACK_BYTES = 4 << 20


@dataclass(frozen=True)
class Pack:
    model: ModelMetadata  # as it was when the rows were stacked
    first_row: int
    row_count: int
    inputs: dict[str, Array]
    refusal: InvalidArgument | None = None  # of a row that doesn't fit the model, and so is not sent

    def part(self, start: int, stop: int) -> "Pack":
        inputs = {
            name: array.take(range(start, stop), self.model.inputs[name].batch_axis)
            for name, array in self.inputs.items()
        }
        return Pack(self.model, self.first_row + start, stop - start, inputs)

    @property
    def size_in_bytes(self) -> int:
        return _size_in_bytes(self.inputs)

    def __str__(self) -> str:
        last_row = self.first_row + self.row_count - 1
        return f"row {last_row}" if self.row_count == 1 else f"rows {self.first_row} to {last_row}"


Answers: TypeAlias = list[tuple[Pack, Result]]  # for the parts in which a pack was sent, in order


class RowStacker:
    """Stacks consecutive rows of equal shapes. It never pads, since only the model knows with what.

    Nor does it round, since the model's types may have changed by the time that a pack is sent.
    """

    def __init__(self, model: ModelMetadata, max_rows: int, max_bytes: float = MAX_PACK_BYTES) -> None:
        if max_rows < 1:
            raise ValueError(f"rows_per_request is {max_rows}. Give 1 or more.")
        self._model = model
        self._max_rows = max_rows
        self._max_bytes = max_bytes
        self._rows: list[dict[str, Array]] = []
        self._bytes = 0
        self._packed_rows = 0
        self._rows_per_pack = rows_per_pack(model, max_rows)

    def limit_to(self, max_rows: int) -> list[Pack]:
        """Changes the most rows in a pack, for those that are waiting too. Gives the packs that they fill."""
        self._max_rows, self._rows_per_pack = max_rows, rows_per_pack(self._model, max_rows)
        return self.flush() if len(self._rows) >= self._rows_per_pack else []

    def add(self, row: object) -> list[Pack]:
        """The packs that `row` completes."""
        try:
            arrays = row_arrays(self._model, row)
        except InvalidArgument as error:
            raise InvalidArgument(f"Row {self._packed_rows + len(self._rows)}: {error}") from None
        packs = self.flush() if self._rows and self._key(arrays) != self._key(self._rows[0]) else []
        self._rows.append(arrays)
        self._bytes += _size_in_bytes(arrays)
        if len(self._rows) == self._rows_per_pack or self._bytes >= self._max_bytes:
            packs += self.flush()
        return packs

    def add_refused(self, refusal: InvalidArgument) -> list[Pack]:
        """Gives a row that `add` refused its place in the order."""
        packs = [*self.flush(), Pack(self._model, self._packed_rows, 1, {}, refusal)]
        self._packed_rows += 1
        return packs

    def switch_to(self, model: ModelMetadata) -> list[Pack]:
        """Checks later rows against `model`. Gives the pack of those before."""
        packs = self.flush()
        self._model, self._rows_per_pack = model, rows_per_pack(model, self._max_rows)
        return packs

    def flush(self) -> list[Pack]:
        rows, self._rows, self._bytes = self._rows, [], 0
        step = self._rows_per_pack
        return [self._pack(rows[at : at + step]) for at in range(0, len(rows), step)]

    def _key(self, row: dict[str, Array]) -> dict[str, object]:
        """What must be equal for two rows to go in one request."""
        inputs = self._model.inputs
        return {name: array.tolist() if inputs[name].shared else array.shape for name, array in row.items()}

    def _pack(self, rows: list[dict[str, Array]]) -> Pack:
        inputs = {}
        for name, first in rows[0].items():
            axis = self._model.inputs[name].batch_axis
            inputs[name] = first if axis is None else _stack([row[name] for row in rows], axis)
        pack = Pack(self._model, self._packed_rows, len(rows), inputs)
        self._packed_rows += len(rows)
        return pack


def row_arrays(model: ModelMetadata, row: object) -> dict[str, Array]:
    """One example, checked against the model. It is copied, since a reader may reuse its buffer."""
    arrays = fit_shapes(model, model.arrays(row, rounded=False, is_one_example=True), has_rows=False)
    return {name: array.copy() for name, array in arrays.items()}


def fit_shapes(model: ModelMetadata, arrays: dict[str, Array], *, has_rows: bool) -> dict[str, Array]:
    """Checks that no input is missing, and that each row has its shape. Any rows are on the first axis."""
    fitted = {}
    for name, tensor in model.inputs.items():
        if name in arrays:
            array = arrays[name]
            fitted[name] = array.reshape(array.shape[:has_rows] + _row_shape(tensor, array.shape[has_rows:]))
        elif not tensor.optional:
            raise InvalidArgument(f"Input {name!r} is missing.")
    return fitted


def unpack(pack: Pack, answer: Result) -> list[Result]:
    """Each row's own result, as if it had been sent alone."""
    model = pack.model
    if answer.error or not model.is_batched:
        return [answer]
    results = [Result() for _ in range(pack.row_count)]
    for name, array in answer.items():
        axis = model.outputs[name].batch_axis or 0 if name in model.outputs else 0
        rows = array if isinstance(array, list) else np.moveaxis(array, axis, 0)  # JSON values are a list
        if len(rows) != pack.row_count:
            raise UnbatchError(f"Output {name!r} has {len(rows)} rows, but {pack.row_count} were sent.")
        for index, result in enumerate(results):
            result[name] = rows[index] if isinstance(rows, list) else rows[index, ...]
    for result in results:
        vars(result).update(vars(answer))
        _trim_padding(model, result)
    return results


def rows_per_pack(model: ModelMetadata, max_rows: int) -> int:
    return min(max_rows, model.max_request_rows or max_rows) if model.is_batched else 1


def _stack(rows: list[Array], axis: int) -> Array:
    # Types differ only for a float input, whose rows keep the types that they came in.
    is_mixed = len({row.dtype for row in rows}) > 1
    return np.stack([row.astype(np.float64) for row in rows] if is_mixed else rows, axis)


def _trim_padding(model: ModelMetadata, row: Result) -> None:
    for name, tensor in model.outputs.items():
        # Lengths that the metadata doesn't list come only if rows differ, and are of every named dimension.
        is_listed = f"{name}_lengths" in model.outputs
        lengths = row.get(f"{name}_lengths") if is_listed else row.pop(f"{name}_lengths", None)
        if name in row and isinstance(lengths, np.ndarray) and tensor.row_dims:
            others = model.input_dims if is_listed else ()
            own_dims = [dim for dim in tensor.row_dims if isinstance(dim, str) and dim not in others]
            length_of: dict[int | str, int] = dict(zip(own_dims, lengths.ravel().tolist(), strict=False))
            row[name] = row[name][*(slice(length_of.get(dim)) for dim in tensor.row_dims), ...]


def _row_shape(tensor: TensorMetadata, shape: tuple[int, ...]) -> tuple[int, ...]:
    dims, axis = tensor.row_dims, tensor.batch_axis
    if not shape and dims == (1,):  # how Triton declares a scalar
        return (1,)
    if axis is not None and len(shape) == len(dims) + 1 and shape[axis] == 1:
        shape = shape[:axis] + shape[axis + 1 :]
    if len(shape) != len(dims) or any(
        isinstance(dim, int) and dim != size for dim, size in zip(dims, shape, strict=True)
    ):
        wanted = ", ".join(map(str, dims))
        raise InvalidArgument(f"Input {tensor.name!r} has shape {list(shape)}, but one row is [{wanted}].")
    return shape


def _size_in_bytes(arrays: dict[str, Array]) -> int:
    return sum(
        sum(map(len, array.flat)) if array.dtype == object else array.nbytes for array in arrays.values()
    )
