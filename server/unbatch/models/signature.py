"""What a model takes and gives. A worker reports this to the server, so it holds no user code."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from unbatch.models.parameters import ParameterSpec
from unbatch.models.shared_inputs import SharedInput
from unbatch.models.spec import TensorSpec
from unbatch_client.wire.datatypes import DATATYPES, Array


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    parameters: Mapping[str, ParameterSpec] = field(default_factory=dict)
    defaults: Mapping[str, Array] = field(default_factory=dict)
    pad: Mapping[str, Any] = field(default_factory=dict)
    ragged: str | None = None
    example: Mapping[str, Any] | None = None  # inputs, and any parameters, by name
    platform: str = "python"
    per_row: bool = False  # the model takes one example at a time, though rows still travel in batches
    is_async: bool = False
    # Of one chunk, if the model streams. `outputs` are then those of a whole reply.
    chunk_outputs: Mapping[str, TensorSpec] = field(default_factory=dict)
    state: tuple[str, ...] = ()  # the inputs that the engine fills from the outputs of the same name
    hidden: tuple[str, ...] = ()  # the outputs that are only state
    row_is_a_call: bool = False  # the model has no batch axis, so its own tensors are one example
    output_sizes_are_hints: bool = False  # an output may have any size, the same for each row of a batch
    # The server sets these two. A model that was given no versions has just the one, "1".
    version: str = "1"
    is_versioned: bool = False

    def __post_init__(self) -> None:
        if not self.inputs or not self.outputs:
            raise ValueError("A model needs at least one input and one output.")
        if self.pad and self.ragged:
            raise ValueError("Use pad or ragged, not both.")
        for name in self.pad:
            if not self.inputs[name].dim_names:
                raise ValueError(f"pad lists {name!r}, which has no named dimension.")
        for name, spec in self.inputs.items():
            if self.pad and name not in self.pad and set(spec.dim_names) & set(self.mixed_dims):
                raise ValueError(f"Input {name!r} has a padded dimension, so pad needs a value for it.")
        if self.ragged and self.ragged not in self.input_dims:
            raise ValueError(f"ragged is {self.ragged!r}, but no input has a dimension of that name.")
        for name, spec in (*self.inputs.items(), *self.outputs.items()):
            if self.ragged and spec.dims.count(self.ragged) > 1:
                raise ValueError(f"{name!r} names the ragged dimension twice. Use pad instead.")
        for name in self.varying_outputs:
            if f"{name}_lengths" in self.outputs:
                raise ValueError(f"The output name '{name}_lengths' is taken by the lengths of {name!r}.")

    @property
    def address(self) -> str:
        """Names this very version, in a path or in the log."""
        return f"{self.name}/versions/{self.version}" if self.is_versioned else self.name

    @property
    def streams(self) -> bool:
        return bool(self.chunk_outputs)

    @cached_property
    def chunk(self) -> "Signature":
        """The signature of one chunk of a streaming model. A codec made for it encodes chunks."""
        return replace(self, outputs=self.chunk_outputs, chunk_outputs={})

    @cached_property
    def input_dims(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(dim for spec in self.inputs.values() for dim in spec.dim_names))

    @cached_property
    def mixed_dims(self) -> tuple[str, ...]:
        """The dimensions whose size may differ among the requests of one batch."""
        if self.ragged:
            return (self.ragged,)
        return tuple(dict.fromkeys(dim for name in self.pad for dim in self.inputs[name].dim_names))

    @cached_property
    def shared_inputs(self) -> dict[str, SharedInput]:
        return {name: each for name, each in self.parameters.items() if isinstance(each, SharedInput)}

    @cached_property
    def request_inputs(self) -> dict[str, TensorSpec]:
        """The inputs as a caller sees them: with the shared ones, which are kept as parameters."""
        return {**self.inputs, **{name: shared.spec for name, shared in self.shared_inputs.items()}}

    @cached_property
    def string_inputs(self) -> tuple[str, ...]:
        return tuple(name for name, spec in self.inputs.items() if spec.datatype.is_string)

    @cached_property
    def json_inputs(self) -> tuple[str, ...]:
        return tuple(name for name, spec in self.inputs.items() if spec.datatype.is_json)

    @cached_property
    def end_to_end_inputs(self) -> frozenset[str]:
        """The inputs of which a batch is simply one request's values after another's."""
        specs = self.inputs.items()
        return frozenset(name for name, spec in specs if not (spec.batch_axis or self.has_mixed_dim(spec)))

    @cached_property
    def row_ranks(self) -> dict[str, int]:
        return {name: len(spec.dims) for name, spec in self.inputs.items()}

    @cached_property
    def varying_outputs(self) -> dict[str, list[int]]:
        """The outputs whose size varies by row, each with the axes of a row that vary."""
        axes = {
            name: [
                at for at, dim in enumerate(spec.dims) if isinstance(dim, str) and dim not in self.input_dims
            ]
            for name, spec in self.outputs.items()
        }
        return {
            name: varying for name, varying in axes.items() if varying and not self.output_sizes_are_hints
        }

    @cached_property
    def reply_outputs(self) -> dict[str, TensorSpec]:
        """The outputs as a caller sees them: with the lengths of those that vary by row."""
        lengths = {
            f"{name}_lengths": TensorSpec(DATATYPES["int64"], (len(axes),) if len(axes) > 1 else ())
            for name, axes in self.varying_outputs.items()
        }
        return {**self.outputs, **lengths}

    @cached_property
    def default_parameters(self) -> Mapping[str, Any] | None:
        """The parameters of a request that gives none, or None if some are required."""
        if any(spec.required for spec in self.parameters.values()):
            return None
        return {name: spec.default for name, spec in self.parameters.items()}

    @cached_property
    def main_input(self) -> str | None:
        """The input that a value with no name is for: the only one, or the only one without a default."""
        names = [name for name in self.inputs if name not in self.defaults] or list(self.inputs)
        return names[0] if len(names) == 1 else None

    @cached_property
    def has_uniform_outputs(self) -> bool:
        """Whether all the rows of a batch's outputs have the same shape, with no padding to remove."""
        return not self.varying_outputs and not any(map(self.has_mixed_dim, self.outputs.values()))

    @cached_property
    def known_layouts(self) -> dict[object, Any]:
        """The cache of `layout_of`. It is kept here so that it goes when the signature does."""
        return {}

    @cached_property
    def without_example(self) -> "Signature":
        """The signature to send to another process with a request, as an example may be large."""
        return replace(self, example=None)

    def parameters_in(self, example: Mapping[str, Any]) -> dict[str, Any]:
        """The parameters among a mapping of both inputs and parameters."""
        return {name: value for name, value in example.items() if name in self.parameters}

    def has_mixed_dim(self, spec: TensorSpec) -> bool:
        return bool(self.mixed_dims) and any(dim in self.mixed_dims for dim in spec.dims)

    def is_ragged(self, spec: TensorSpec) -> bool:
        return self.ragged in spec.dims

    def is_interchangeable_with(self, other: "Signature") -> bool:
        """Whether a request made for one, with its defaults filled in, would suit the other."""
        return _contents(self.defaults) == _contents(other.defaults) and all(
            repr(getattr(self, part)) == repr(getattr(other, part))
            for part in (
                "inputs",
                "outputs",
                "parameters",
                "pad",
                "ragged",
                "per_row",
                "chunk_outputs",
                "state",
            )
        )


def _contents(arrays: Mapping[str, Array]) -> dict[str, object]:
    """In a form that == compares whole, and in which NaN equals itself."""
    return {
        name: (array.shape, array.tolist() if array.dtype.hasobject else array.tobytes())
        for name, array in arrays.items()
    }
