"""Checks what a model returned. An output of the wrong type or shape goes no further."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from unbatch.backends import Backend
from unbatch.core.rows import split_lengths, trim, unstack_along
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.values import convert


class BadOutput(Exception):
    pass


class OutputReader:
    def __init__(self, signature: Signature, backend: Backend) -> None:
        self._signature = signature
        self._backend = backend
        self._synchronize = getattr(backend, "synchronize", None)

    def read(
        self, returned: object, rows: int, sizes: dict[str, int], lengths: Array | None
    ) -> dict[str, Array | list[Array]]:
        """Each output on the host: one array or, if its size varies by row, an array for each row."""
        if self._synchronize:
            self._synchronize()
        signature = self._signature
        outputs: dict[str, Array | list[Array]] = {}
        for name, value in self._by_name(returned).items():
            spec = signature.outputs[name]
            try:
                if name in signature.varying_outputs:
                    outputs[name] = self._read_rows(value, spec, rows, sizes, lengths)
                else:
                    shape = spec.row_shape(sizes) if signature.is_ragged(spec) else spec.shape(rows, sizes)
                    outputs[name] = _check_shape(_check_type(self._to_host(value), spec), shape)
            except ValueError as error:
                raise BadOutput(f"Output {name!r} ({spec}) {error}.") from None
        return outputs

    def _by_name(self, returned: object) -> Mapping[str, Any]:
        declared = self._signature.outputs
        if type(returned) is not np.ndarray and isinstance(returned, Mapping):
            if returned.keys() != declared.keys():
                raise BadOutput(f"The model returned {list(returned)}, but declares {list(declared)}.")
            return returned
        if len(declared) > 1:
            raise BadOutput(f"The model returned {type(returned).__name__}, not a dict of {list(declared)}.")
        return dict.fromkeys(declared, returned)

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
            own = sizes
            if lengths is not None:
                own = sizes | dict(zip(self._signature.mixed_dims, lengths[at].ravel().tolist(), strict=True))
            array, shape = _check_type(row, spec), spec.row_shape(own)
            if array.shape == (0,) and -1 in shape:  # a bare [] for "nothing found"
                array = array.reshape(spec.row_shape(own, unknown=0))
            if self._signature.pad and _matches(array, spec.row_shape(sizes)):
                array = trim(array, (size if size >= 0 else array.shape[n] for n, size in enumerate(shape)))
            arrays.append(_check_shape(array, shape))
        return arrays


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
