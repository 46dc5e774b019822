"""An input with no batch axis, such as a threshold, which holds for all the rows of its request.

Callers may give it as an input. To the engine it is a parameter, so requests share a batch only if
their values are equal.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from unbatch.models.parameters import ParameterSpec
from unbatch.models.spec import TensorSpec
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.values import convert

_KINDS = {"b": bool, "i": int, "u": int, "f": float, "O": str}  # by NumPy's letter


@dataclass(frozen=True)
class SharedInput(ParameterSpec):
    spec: TensorSpec = field(kw_only=True)  # its dims are those of the whole tensor

    @classmethod
    def of_tensor(cls, name: str, spec: TensorSpec, *, required: bool) -> Self:
        kind = _KINDS[spec.datatype.dtype.kind]
        return cls(name, kind, required=required, is_list=bool(spec.dims), spec=spec)

    @property
    def sample(self) -> object:
        """Ones, in a form that any protocol can carry as a parameter."""
        ones = np.ones(self.spec.row_shape({}), np.int64).astype(self.kind).tolist()
        return json.dumps(ones) if self.is_list else ones

    def check(self, value: object) -> object:
        spec = self.spec
        if self.is_list and isinstance(value, str):  # as for any list, JSON text will do
            with contextlib.suppress(ValueError, RecursionError):
                value = json.loads(value)
        try:
            array = convert(value, spec.datatype)
        except ValueError as error:
            raise InvalidArgument(f"Input {self.name!r} {error}.") from None
        if array.shape[:1] > (0,) and spec.fits_row(array.shape[1:]):  # it came with each row
            if not all(_contents(row) == _contents(array[:1]) for row in array[1:, None]):
                raise InvalidArgument(
                    f"Input {self.name!r} differs between rows, but the model takes one value for all of "
                    "them. Send each value in a request of its own."
                )
            array = array[0, ...]
        if not spec.fits_row(array.shape):
            shape = ", ".join(map(str, spec.dims))
            raise InvalidArgument(
                f"Input {self.name!r} has shape {list(array.shape)}, but must be [{shape}]."
            )
        return array.copy().view(_SharedArray) if array.ndim else array.item()


def move_shared_inputs(
    shared_inputs: Mapping[str, SharedInput], inputs: dict[str, Any], parameters: Mapping[str, object]
) -> dict[str, object]:
    """Takes them out of a request's `inputs`, and gives its parameters with them added."""
    moved = dict(parameters)
    for name, shared in shared_inputs.items():
        if name in inputs and name in moved:
            raise InvalidArgument(f"Input {name!r} is given as a parameter too. Give it once.")
        if name in inputs:
            moved[name] = inputs.pop(name)
        elif shared.required and name not in moved:
            raise InvalidArgument(f"Input {name!r} ({shared.spec}) is missing. It is one value for all rows.")
    return moved


class _SharedArray(np.ndarray[Any, Any]):
    """Parameters are compared by their repr, and NumPy's leaves out digits and elements."""

    def __repr__(self) -> str:
        return f"{list(self.shape)} {hashlib.sha256(_contents(self)).hexdigest()}"


def _contents(array: np.ndarray[Any, Any]) -> bytes:
    return ascii(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
