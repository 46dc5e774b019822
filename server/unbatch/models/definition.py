"""The `@model` decorator."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from unbatch.models.chunks import as_streaming
from unbatch.models.errors import LoadError
from unbatch.models.introspection import is_async, is_streaming, named_arguments, read_call
from unbatch.models.json_types import schema_of
from unbatch.models.parameters import declared_type
from unbatch.models.sequences import check_state
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.models.validation import example_request
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.datatypes import JSON, Array
from unbatch_client.wire.json_rows import json_example
from unbatch_client.wire.values import convert

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

_ATTRIBUTE = "__unbatch_model__"
_PROVIDED_TO_INIT = ("xp", "worker_index")
_NAME = re.compile(r"\w[\w.\-]*(/\w[\w.\-]*)*")


@dataclass(frozen=True)
class Definition:
    """A model as its author wrote it. Only a worker, or the author's own process, holds one."""

    implementation: Callable[..., Any]
    signature: Signature
    settings: Mapping[str, Any] = field(default_factory=dict)
    wants_lengths: bool = False
    # The specs of the JSON inputs and outputs, as they were declared.
    json_inputs: Mapping[str, Any] = field(default_factory=dict)
    json_outputs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def init_names(self) -> list[str]:
        return [name for name in self._init_arguments if name not in _PROVIDED_TO_INIT]

    @property
    def _init_arguments(self) -> dict[str, inspect.Parameter]:
        return named_arguments(self.implementation) if inspect.isclass(self.implementation) else {}

    def instantiate(self, init: Mapping[str, Any], xp: Any, worker_index: int) -> Callable[..., Any]:
        if not inspect.isclass(self.implementation):
            return self.implementation
        values = {"xp": xp, "worker_index": worker_index}
        for name, argument in self._init_arguments.items():
            if name in init:
                values[name] = self._read_init(argument, init[name])
            elif name not in values and argument.default is argument.empty:
                raise LoadError(f"Model {self.signature.name!r} needs a value: --init {name}=VALUE.")
        instance: Any = self.implementation(
            **{name: value for name, value in values.items() if name in self._init_arguments}
        )
        return cast(Callable[..., Any], instance)

    def _read_init(self, argument: inspect.Parameter, value: object) -> object:
        """Flags can only give text, so text is read as the type that the argument declares."""
        if not isinstance(value, str):
            return value
        kind = declared_type(argument, inspect.getattr_static(self.implementation, "__init__"))
        if kind in (str, None):
            return value
        from pydantic import TypeAdapter, ValidationError  # slow to import, and rarely needed

        try:
            return TypeAdapter(kind).validate_python(value)
        except ValidationError as error:
            raise LoadError(f"init {argument.name}={value!r}: {error.errors()[0]['msg']}.") from None


def definition_of(candidate: object) -> Definition | None:
    """The model that `@model` made of this, if any. A model's subclass is one only if it is decorated too."""
    if inspect.isclass(candidate) or inspect.isfunction(candidate):
        return vars(candidate).get(_ATTRIBUTE)
    return None


def check_model_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise LoadError(f"{name!r} can't name a model. Use letters, digits, '_', '-', '.' and '/'.")
    return name


def model(
    *,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    name: str | None = None,
    defaults: Mapping[str, Any] | None = None,
    pad: Mapping[str, Any] | None = None,
    ragged: str | None = None,
    example: Mapping[str, Any] | None = None,
    per_row: bool = False,
    state: Mapping[str, str] | None = None,
    **settings: Any,
) -> Callable[[Implementation], Implementation]:
    """Makes a function or class servable. It stays callable as plain Python.

    docs/models.md describes the arguments, and docs/settings.md the settings.
    """
    if settings:
        from unbatch.models.settings import ModelSettings  # slow to import

        ModelSettings.check(settings, "@unbatch.model")

    def decorate(implementation: Implementation) -> Implementation:
        model_name = check_model_name(name or implementation.__name__.lower().strip("<>"))
        try:
            check_state(kept := state or {}, inputs, outputs)
            input_specs = {key: _read_spec(spec, is_input=True) for key, spec in {**inputs, **kept}.items()}
            streams = is_streaming(implementation, per_row=per_row)
            if streams and kept:
                raise ValueError("A streaming model can't keep state between requests, so remove state.")
            zeros = {key: input_specs[key].datatype.dtype.type(0) for key in kept}
            if (per_row or streams) and (pad or ragged):
                kind = "per_row" if per_row else "streaming"
                raise ValueError(f"A {kind} model gets each row at its own size, so remove pad and ragged.")
            parameters, wants_lengths = read_call(implementation, input_specs, bool(pad or ragged))
            pad_values = _padding_in_transit(input_specs) if per_row or streams else pad or {}
            signature = Signature(
                model_name,
                input_specs,
                {key: _read_spec(spec, is_input=False) for key, spec in {**outputs, **kept}.items()},
                parameters,
                _read_values("defaults", {**zeros, **(defaults or {})}, input_specs, may_be_a_row=True),
                {key: value.item() for key, value in _read_values("pad", pad_values, input_specs).items()},
                ragged,
                per_row=per_row,
                is_async=is_async(implementation),
                state=tuple(kept),
                hidden=tuple(key for key in kept if key not in outputs),
            )
            if streams:
                signature = as_streaming(signature)
            if example is not None:
                signature = _with_example(signature, example)
        except ValueError as error:
            raise LoadError(f"Model {model_name!r}: {error}") from None
        marked = _markable(implementation)
        json_inputs = {key: inputs[key] for key in signature.json_inputs}
        json_outputs = {key: outputs[key] for key, spec in signature.outputs.items() if spec.datatype.is_json}
        definition = Definition(marked, signature, settings, wants_lengths, json_inputs, json_outputs)
        setattr(marked, _ATTRIBUTE, definition)
        return cast(Implementation, marked)

    return decorate


def _read_spec(spec: object, *, is_input: bool) -> TensorSpec:
    if isinstance(spec, str):
        return TensorSpec.parse(spec)
    return TensorSpec(JSON, (), schema=schema_of(spec, is_input=is_input))


def _markable(implementation: Callable[..., Any]) -> Callable[..., Any]:
    """Something to mark as a model, so that one function or class can be decorated twice."""
    if inspect.isclass(implementation):
        is_marked = definition_of(implementation)
        return type(implementation.__name__, (implementation,), {}) if is_marked else implementation

    @functools.wraps(implementation, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return implementation(*args, **kwargs)

    @functools.wraps(implementation, updated=())
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await implementation(*args, **kwargs)

    return call_async if inspect.iscoroutinefunction(implementation) else call


def _padding_in_transit(inputs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    """Lets a per-row model's rows of different sizes travel together. The worker trims them again."""
    return {name: "" if spec.datatype.is_string else 0 for name, spec in inputs.items() if spec.dim_names}


def _read_values(
    argument: str, values: Mapping[str, Any], inputs: Mapping[str, TensorSpec], *, may_be_a_row: bool = False
) -> dict[str, Array]:
    arrays = {}
    for name, value in values.items():
        if name not in inputs:
            raise ValueError(f"{argument} lists {name!r}, which is not an input.")
        try:
            datatype = inputs[name].datatype
            array = arrays[name] = json_example(value) if datatype.is_json else convert(value, datatype)
        except ValueError as error:
            raise ValueError(f"{argument}[{name!r}] {error}.") from None
        if array.ndim and not (may_be_a_row and inputs[name].fits_row(array.shape)):
            expected = f"a scalar or one row of {inputs[name]}" if may_be_a_row else "a scalar"
            raise ValueError(f"{argument}[{name!r}] has shape {list(array.shape)}, but must be {expected}.")
    return arrays


def _with_example(signature: Signature, example: Mapping[str, Any]) -> Signature:
    try:
        request = example_request(signature, example)
    except InvalidArgument as error:
        raise ValueError(f"The example is not a valid request. {error}") from None
    # Taken from the request, so that only NumPy arrays and plain values reach the server.
    return replace(
        signature,
        example={
            **request.arrays(signature),
            **{name: value for name, value in request.parameters.items() if name in example},
        },
    )
