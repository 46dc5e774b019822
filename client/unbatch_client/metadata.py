"""What a v2 server says about a model, and how a caller's values are fitted to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.tables import named_values, unnamed_values
from unbatch_client.wire.assumed_types import types_digest
from unbatch_client.wire.datatypes import DATATYPES, WIRE_DATATYPES, Array, Datatype
from unbatch_client.wire.json_rows import is_bare_object, json_example, with_json_examples
from unbatch_client.wire.shape_groups import RowSpec
from unbatch_client.wire.spec import BATCH, read_spec, write_spec
from unbatch_client.wire.values import convert


@dataclass(frozen=True, repr=False)
class TensorMetadata:
    name: str
    datatype: Datatype
    dims: tuple[int | str, ...]  # a size, BATCH, or the name of a dimension that varies
    optional: bool = False
    schema: str = field(default="", compare=False)  # the JSON Schema of a `json` tensor with a type, as text
    shared: bool = False  # it has one value for all the rows of a request

    @classmethod
    def from_json(cls, tensor: dict[str, Any], is_batched: bool) -> Self:
        parameters = tensor.get("parameters") or {}
        if "spec" in parameters:
            datatype, dims = read_spec(parameters["spec"])
        else:
            datatype = WIRE_DATATYPES[tensor["datatype"]]
            dims = tuple(size if size >= 0 else f"dim{axis}" for axis, size in enumerate(tensor["shape"]))
            if is_batched and dims:
                dims = (BATCH, *dims[1:])
        optional, shared = bool(parameters.get("optional")), bool(parameters.get("shared"))
        return cls(tensor["name"], datatype, dims, optional, parameters.get("schema", ""), shared)

    def __repr__(self) -> str:
        return write_spec(self.datatype, self.dims)

    @cached_property
    def batch_axis(self) -> int | None:
        return self.dims.index(BATCH) if BATCH in self.dims else None

    @cached_property
    def row_dims(self) -> tuple[int | str, ...]:
        return tuple(dim for dim in self.dims if dim != BATCH)


@dataclass(frozen=True)
class ModelMetadata:
    name: str
    inputs: dict[str, TensorMetadata]
    outputs: dict[str, TensorMetadata]
    max_request_rows: int | None = None  # Triton refuses more; Unbatch splits a request of any size
    is_unbatch: bool = False  # as opposed to another server of the protocol
    streams: bool = False

    @classmethod
    def from_json(cls, model: dict[str, Any], max_batch_size: int | None = None) -> Self:
        """`max_batch_size` comes from Triton's config, where 0 means that there is no batch axis."""
        inputs, outputs = model.get("inputs") or [], model.get("outputs") or []
        is_batched = max_batch_size != 0 and all(tensor["shape"][:1] == [-1] for tensor in inputs)
        return cls(
            model["name"],
            {tensor["name"]: TensorMetadata.from_json(tensor, is_batched) for tensor in inputs},
            {tensor["name"]: TensorMetadata.from_json(tensor, is_batched) for tensor in outputs},
            max_batch_size or None,
            is_unbatch=has_specs(model),
            streams=any((tensor.get("parameters") or {}).get("streamed") for tensor in outputs),
        )

    @cached_property
    def is_batched(self) -> bool:
        return all(tensor.batch_axis is not None for tensor in self.inputs.values())

    @cached_property
    def row_specs(self) -> dict[str, RowSpec]:
        tensors = self.inputs.items()
        return {name: RowSpec(each.datatype, each.row_dims, each.batch_axis or 0) for name, each in tensors}

    @cached_property
    def optional_inputs(self) -> list[str]:
        return [name for name, tensor in self.inputs.items() if tensor.optional]

    @cached_property
    def assumed_types(self) -> str | None:
        """The value of the Assumed-Input-Types header. Other servers take only their declared types."""
        types = {name: tensor.datatype for name, tensor in self.inputs.items()}
        return types_digest(types) if self.is_unbatch else None

    @cached_property
    def input_dims(self) -> set[str]:
        """The names of the inputs' dimensions that vary."""
        return {dim for tensor in self.inputs.values() for dim in tensor.row_dims if isinstance(dim, str)}

    def has_own_dim(self, output: str) -> bool:
        """Whether the output has a dimension that no input names, and which therefore varies by row."""
        return any(isinstance(dim, str) for dim in set(self.outputs[output].row_dims) - self.input_dims)

    def by_name(self, inputs: object) -> Mapping[str, object]:
        """The caller's values by input. A bare value is for the only input, or the only required one."""
        names = self.main_inputs
        if (named := named_values(inputs, self.inputs)) is not None:
            takes_objects = len(names) == 1 and self.inputs[names[0]].datatype.is_json
            is_bare = takes_objects and is_bare_object(named, names[0], self.inputs)
            return {names[0]: inputs} if is_bare else named
        if len(names) != 1:
            raise InvalidArgument(f"Model {self.name!r} takes the inputs {self.inputs}. Give them by name.")
        return {names[0]: unnamed_values(inputs)}

    def arrays(
        self, inputs: object, *, rounded: bool = True, is_one_example: bool = False
    ) -> dict[str, Array]:
        """`inputs` as arrays of the declared types. None asks for an optional input's default.

        Unless `rounded`, the values of a float input are checked, but keep their precision.
        """
        arrays, named = {}, self.by_name(inputs)
        if self.json_inputs:
            named = with_json_examples(named, self.json_inputs, self._row_ranks)
        for name, value in named.items():
            if name not in self.inputs:
                raise InvalidArgument(f"Model {self.name!r} has no input {brief(name)}, only {self.inputs}.")
            tensor = self.inputs[name]
            if value is None and tensor.optional:
                continue
            try:
                if is_one_example and tensor.datatype.is_json:
                    arrays[name] = json_example(value)
                elif tensor.datatype.is_float and not rounded:
                    arrays[name] = _unrounded(value, tensor.datatype)
                else:
                    arrays[name] = convert(value, tensor.datatype)
            except ValueError as error:
                raise InvalidArgument(f"Input {name!r} {error}.") from None
        return arrays

    @cached_property
    def main_inputs(self) -> list[str]:
        """The required inputs, or all of them if none is required."""
        return [name for name, tensor in self.inputs.items() if not tensor.optional] or list(self.inputs)

    @cached_property
    def exact_row(self) -> tuple[np.dtype[Any], tuple[int | str, ...]] | None:
        """The type and shape of a bare array that is one row as it stands, and so needs no checks."""
        tensor = self.inputs[self.main_inputs[0]] if len(self.main_inputs) == 1 else None
        return (tensor.datatype.dtype, tensor.row_dims) if tensor and not tensor.datatype.is_string else None

    @cached_property
    def json_inputs(self) -> list[str]:
        return [name for name, tensor in self.inputs.items() if tensor.datatype.is_json]

    @cached_property
    def _row_ranks(self) -> dict[str, int]:
        return {name: len(tensor.row_dims) for name, tensor in self.inputs.items()}


def has_specs(model: dict[str, Any]) -> bool:
    """Whether the metadata is Unbatch's, which places the batch axis and names the dimensions."""
    return any("spec" in (tensor.get("parameters") or {}) for tensor in model.get("inputs") or [])


def _unrounded(value: object, datatype: Datatype) -> Array:
    """`value` as an array that loses nothing of it. Raises ValueError if it doesn't fit `datatype`."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        convert(value, datatype)
        return value
    try:
        exact = convert(value, DATATYPES["float64"])
    except ValueError:
        return convert(value, datatype)  # which fails too, and names the model's own type
    convert(exact, datatype)
    return exact
