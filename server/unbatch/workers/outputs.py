"""Checks what a model returned. An output of the wrong type or shape goes no further."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unbatch.backends import Backend
from unbatch.backends.numpy_backend import NumpyBackend
from unbatch.core.rows import gather, split_lengths, trim, unstack_along
from unbatch.models.json_types import JsonType
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.workers.returned import BadOutput, batch_by_name, row_by_name
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_rows import json_example
from unbatch_client.wire.values import as_list, convert


class OutputReader:
    def __init__(self, signature: Signature, backend: Backend, json_types: Mapping[str, JsonType]) -> None:
        self._json_types = json_types
        self._signature = signature
        self._backend = backend
        self._synchronize = getattr(backend, "synchronize", None)
        # An array of just this type and shape needs no other look, which matters to a very quick model.
        self._fixed_rows = {
            name: (spec.datatype.dtype, spec.dims)
            for name, spec in signature.outputs.items()
            if type(backend) is NumpyBackend  # another may have work to do in `to_host`
            and not (spec.datatype.is_string or spec.batch_axis or name in signature.varying_outputs)
        }

    def read(
        self, returned: object, rows: int, sizes: dict[str, int], lengths: Array | None
    ) -> dict[str, Array | list[Array]]:
        """Each output on the host: one array or, if its size varies by row, an array for each row."""
        if self._synchronize:
            self._synchronize()
        signature = self._signature
        outputs: dict[str, Array | list[Array]] = {}
        by_name, is_by_row = batch_by_name(returned, signature.outputs)
        for name, value in by_name.items():
            is_batch = type(value) is np.ndarray and value.shape[:1] == (rows,)
            if is_batch and (value.dtype, value.shape[1:]) == self._fixed_rows.get(name):
                outputs[name] = value
                continue
            spec = signature.outputs[name]
            try:
                if name in self._json_types:
                    outputs[name] = _write_json_rows(value, self._json_types[name], rows)
                elif name in signature.varying_outputs:
                    outputs[name] = self._read_rows(value, spec, rows, sizes, lengths)
                elif is_by_row and (spec.batch_axis or signature.has_mixed_dim(spec)):
                    outputs[name] = self.join(name, self._read_rows(value, spec, rows, sizes, lengths), sizes)
                elif signature.output_sizes_are_hints:
                    shape = spec.with_batch(rows, (-1,) * len(spec.dims))
                    outputs[name] = _check_shape(_check_type(value, spec), shape)
                else:
                    shape = spec.row_shape(sizes) if signature.is_ragged(spec) else spec.shape(rows, sizes)
                    outputs[name] = _check_shape(_check_type(self._to_host(value), spec), shape)
            except ValueError as error:
                raise _bad_output(name, spec, error) from None
        return outputs

    def read_one(self, returned: object, sizes: dict[str, int]) -> dict[str, Array]:
        """A per-row model's outputs for one row. They are copies, as the model may reuse its arrays."""
        if self._synchronize:
            self._synchronize()
        outputs = {}
        for name, value in row_by_name(returned, self._signature.outputs).items():
            spec = self._signature.outputs[name]
            try:
                if name in self._json_types:
                    outputs[name] = json_example(self._json_types[name].write(value))
                else:
                    row = _as_row(self._to_host(value), spec, sizes)
                    outputs[name] = _check_shape(row, spec.row_shape(sizes)).copy()
            except ValueError as error:
                raise _bad_output(name, spec, error) from None
        return outputs

    def join(self, name: str, rows: Sequence[Array | None], sizes: dict[str, int]) -> Any:
        """Checked rows of one output, in the form that `read` gives. A row that failed is None."""
        signature, spec = self._signature, self._signature.outputs[name]
        if name in signature.varying_outputs:
            return [np.empty(0) if row is None else row for row in rows]
        if signature.is_ragged(spec):
            return gather(rows, spec.dims.index(signature.mixed_dims[0]))
        joined = np.zeros(spec.shape(len(rows), sizes), spec.datatype.dtype)
        for place, row in zip(unstack_along(joined, spec.batch_axis), rows, strict=True):
            if row is not None:
                (place if place.shape == row.shape else trim(place, row.shape))[...] = row
        return joined

    def _to_host(self, value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return self._backend.to_host(value)
        xp = self._backend.xp
        if xp is np or not value or not all(isinstance(row, xp.ndarray) for row in value):
            return [self._backend.to_host(row) for row in value]
        # Joined on the device, so that there is one copy back rather than one for each row. That must not
        # change any row's type, and an empty row is often a bare xp.array([]), which is float64.
        sizes = [math.prod(row.shape) for row in value]
        filled = [row.reshape(-1) for row, size in zip(value, sizes, strict=True) if size]
        if len({getattr(row, "dtype", None) for row in filled}) != 1:
            return [self._backend.to_host(row) for row in value]
        pieces = split_lengths(self._backend.to_host(xp.concatenate(filled)), sizes)
        return [piece.reshape(row.shape) for piece, row in zip(pieces, value, strict=True)]

    def _read_rows(
        self, value: Any, spec: TensorSpec, rows: int, sizes: dict[str, int], lengths: Array | None
    ) -> list[Array]:
        value = self._to_host(value)
        if not isinstance(value, list):
            if lengths is not None:
                # Its size might have come from the padding, and so from another caller.
                raise ValueError("must be a list with one array for each row, under pad or ragged")
            value = unstack_along(
                _check_shape(_check_type(value, spec), spec.shape(rows, sizes)), spec.batch_axis
            )
        if len(value) != rows:
            raise ValueError(f"has {len(value)} rows, but the batch has {rows}")

        arrays = []
        for at, row in enumerate(value):
            own = sizes_of_row(self._signature, sizes, lengths, at)
            array, shape = _as_row(row, spec, own), spec.row_shape(own)
            if self._signature.pad and _matches(array, spec.row_shape(sizes)):
                array = trim(array, (size if size >= 0 else array.shape[n] for n, size in enumerate(shape)))
            arrays.append(_check_shape(array, shape))
        return arrays


def sizes_of_row(
    signature: Signature, sizes: dict[str, int], lengths: Array | None, row: int
) -> dict[str, int]:
    """The named dimensions' sizes for one row of a batch, without padding."""
    if lengths is None:
        return sizes
    return sizes | dict(zip(signature.mixed_dims, lengths[row].ravel().tolist(), strict=True))


def _bad_output(name: str, spec: TensorSpec, error: ValueError) -> BadOutput:
    return BadOutput(f"Output {name!r} ({spec}) {error}.")


def _write_json_rows(values: Any, json_type: JsonType, rows: int) -> Array:
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__"):
        raise ValueError(f"is {type(values).__name__}, but must be a list with one value for each row")
    if len(values) != rows:
        raise ValueError(f"has {len(values)} rows, but the batch has {rows}")
    return np.fromiter(map(json_type.write, as_list(values)), object, rows)


def _as_row(value: Any, spec: TensorSpec, sizes: dict[str, int]) -> Array:
    array = _check_type(value, spec)
    if array.shape == (0,) and -1 in spec.row_shape(sizes):  # a bare [] for "nothing found"
        return array.reshape(spec.row_shape(sizes, unknown=0))
    return array


def _check_type(value: Any, spec: TensorSpec) -> Array:
    datatype = spec.datatype
    if value is None:
        raise ValueError("is None")
    if type(value) is not np.ndarray and "numpy.ma" in sys.modules:  # which is slow to import
        value = _without_masks(value)
    # Refused even if every value is whole, as otherwise the fault would show only for some inputs.
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size and not datatype.is_float:
        raise ValueError(f"has type {value.dtype}")
    return convert(value, datatype)


def _without_masks(value: Any) -> Any:
    """NumPy would drop a mask silently, and deliver whatever lay under it."""
    if isinstance(value, np.ma.MaskedArray):
        if np.ma.is_masked(value):
            raise ValueError("is a masked array with masked values. Return array.filled(VALUE) instead")
        return value.data
    nested = (list, tuple, np.ma.MaskedArray)
    if isinstance(value, list | tuple) and any(issubclass(kind, nested) for kind in set(map(type, value))):
        return list(map(_without_masks, value))
    return value


def _matches(array: Array, shape: tuple[int, ...]) -> bool:
    return array.ndim == len(shape) and all(
        expected in (size, -1) for size, expected in zip(array.shape, shape, strict=True)
    )


def _check_shape(array: Array, shape: tuple[int, ...]) -> Array:
    if array.shape != shape and not _matches(array, shape):
        raise ValueError(f"has shape {list(array.shape)}, but must be {list(shape)}")
    return array
