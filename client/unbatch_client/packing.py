"""A pack is the rows that go in one request. Its answer is cut into a result for each row."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from unbatch_client.errors import InvalidArgument, UnbatchError
from unbatch_client.metadata import ModelMetadata, TensorMetadata
from unbatch_client.result import Result
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.spec import fits_dims


@dataclass(frozen=True)
class Pack:
    model: ModelMetadata  # as it was when the rows were stacked
    first_row: int
    row_count: int
    inputs: dict[str, Array]
    refusal: InvalidArgument | None = None  # why its one row doesn't fit the model, and so is not sent

    def part(self, start: int, stop: int) -> "Pack":
        inputs = {
            name: array.take(range(start, stop), self.model.inputs[name].batch_axis)
            for name, array in self.inputs.items()
        }
        return Pack(self.model, self.first_row + start, stop - start, inputs)

    def __str__(self) -> str:
        last_row = self.first_row + self.row_count - 1
        return f"row {last_row}" if self.row_count == 1 else f"rows {self.first_row} to {last_row}"


Answers: TypeAlias = list[tuple[Pack, Result]]  # for the parts in which a pack was sent, in order


def rows_per_pack(model: ModelMetadata, max_rows: int) -> int:
    return min(max_rows, model.max_request_rows or max_rows) if model.is_batched else 1


def fit_shapes(model: ModelMetadata, arrays: dict[str, Array], *, has_rows: bool) -> dict[str, Array]:
    """Checks that no input is missing, and that each row has its shape. Any rows are on the first axis."""
    fitted = {}
    for name, tensor in model.inputs.items():
        if name in arrays:
            array = fitted[name] = arrays[name]
            if (row_shape := array.shape[has_rows:]) != tensor.row_dims:
                fitted[name] = array.reshape(array.shape[:has_rows] + _fitted_shape(tensor, row_shape))
        elif not tensor.optional:
            raise InvalidArgument(f"Input {name!r} is missing.")
    return fitted


def unpack(pack: Pack, answer: Result) -> list[Result]:
    """Each row's own result, as if it had been sent alone."""
    model = pack.model
    if answer.error or not model.is_batched:
        return [answer]
    columns = [_named_rows(pack, name, output) for name, output in answer.items()]
    results = list(map(Result, zip(*columns, strict=True) if columns else [()] * pack.row_count))
    details = vars(answer)
    for result in results:
        result.__dict__ = details.copy()
    for name in model.outputs:
        if f"{name}_lengths" in answer:
            _trim_padding(model, name, results)
    return results


def _named_rows(pack: Pack, name: str, output: Any) -> list[tuple[str, Any]]:
    """An output's value for each row, paired with its name. JSON values come as a list."""
    tensor = pack.model.outputs.get(name)
    rows = np.moveaxis(output, tensor.batch_axis, 0) if tensor and tensor.batch_axis else output
    if len(rows) != pack.row_count:
        raise UnbatchError(f"Output {name!r} has {len(rows)} rows, but {pack.row_count} were sent.")
    if isinstance(rows, np.ndarray) and rows.ndim == 1:  # iterating would give scalars, not arrays
        return [(name, rows[at, ...]) for at in range(len(rows))]
    return [(name, row) for row in rows]


def _trim_padding(model: ModelMetadata, name: str, rows: list[Result]) -> None:
    """Cuts each row of one output down to the lengths that came with it."""
    # Lengths that the metadata doesn't list come only if rows differ, and are of every named dimension.
    dims, is_listed = model.outputs[name].row_dims, f"{name}_lengths" in model.outputs
    others = model.input_dims if is_listed else ()
    own_dims = [dim for dim in dims if isinstance(dim, str) and dim not in others]
    for row in rows:
        lengths = row[f"{name}_lengths"] if is_listed else row.pop(f"{name}_lengths")
        if name in row and isinstance(lengths, np.ndarray) and dims:
            length_of: dict[int | str, int] = dict(zip(own_dims, lengths.ravel().tolist(), strict=False))
            row[name] = row[name][*(slice(length_of.get(dim)) for dim in dims), ...]


def _fitted_shape(tensor: TensorMetadata, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of one row, without any batch axis of size 1. Raises if it is not the model's."""
    dims, axis = tensor.row_dims, tensor.batch_axis
    if not shape and dims == (1,):  # how Triton declares a scalar
        return (1,)
    if axis is not None and len(shape) == len(dims) + 1 and shape[axis] == 1:
        shape = shape[:axis] + shape[axis + 1 :]
    if not fits_dims(shape, dims):
        wanted = ", ".join(map(str, dims))
        raise InvalidArgument(f"Input {tensor.name!r} has shape {list(shape)}, but one row is [{wanted}].")
    return shape
