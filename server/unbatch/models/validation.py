"""Checks a caller's inputs and parameters against a signature, before anything is queued."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from msgspec.structs import replace

from unbatch.core.rows import stack_along
from unbatch.models.parameters import SEQUENCE_PARAMETERS
from unbatch.models.request import Layout, Request, Values
from unbatch.models.shared_inputs import move_shared_inputs
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.json_rows import with_json_examples
from unbatch_client.wire.values import convert

Shape: TypeAlias = tuple[int, ...]

_STRING_OVERHEAD_BYTES = 56  # a Python object and a pointer to it
_MAX_KNOWN_LAYOUTS = 4096


def make_request(
    signature: Signature, inputs: Mapping[str, object], parameters: Mapping[str, object] | None = None
) -> Request:
    """A request from arrays, lists or scalars."""
    if not isinstance(inputs, Mapping):
        raise InvalidArgument(f"Give the inputs as a dict, by name. {_inputs_text(signature)}")
    values, layout = convert_inputs(signature, inputs)
    return Request(values, *complete(signature, values, layout, parameters))


def convert_inputs(signature: Signature, inputs: Mapping[str, object]) -> tuple[dict[str, Values], Layout]:
    """The inputs that were given, as arrays of their declared types."""
    values: dict[str, Any] = {}
    shapes = {}
    if signature.json_inputs:
        inputs = with_json_examples(inputs, signature.json_inputs, signature.row_ranks)
    for name, value in inputs.items():
        if value is None and (name in signature.defaults or name in signature.shared_inputs):
            continue
        try:
            array = values[name] = convert(value, input_spec(signature, name).datatype)
        except ValueError as error:
            raise InvalidArgument(f"Input {name!r} {error}.") from None
        if name in signature.inputs:  # `complete` sees to a shared one
            shapes[name] = array.shape
    if (fitted := fit_columns(signature, shapes)) is not shapes:
        values |= {name: values[name].reshape(shape) for name, shape in fitted.items()}
    return values, layout_of(signature, *fitted.items())


def fit_columns(signature: Signature, shapes: dict[str, Shape], has_rows: bool = False) -> dict[str, Shape]:
    """The shapes as the model declares them. A column comes as [rows] or [rows, 1], whichever it takes."""
    specs = signature.inputs
    misfits = [name for name, shape in shapes.items() if _is_misfit_column(specs[name], shape)]
    if not misfits:
        return shapes
    # A misfit of [1] or [] is one example, unless the request is known to have rows, or another input has.
    is_single = not has_rows and all(
        shape in ((), specs[name].dims) if name in misfits else len(shape) == len(specs[name].dims)
        for name, shape in shapes.items()
    )
    return shapes | {
        name: specs[name].row_shape({}) if is_single else specs[name].shape(shapes[name][0], {})
        for name in misfits
        if is_single or shapes[name]
    }


def _is_misfit_column(spec: TensorSpec, shape: Shape) -> bool:
    return len(shape) < 2 if spec.dims == (1,) else not spec.dims and shape[1:] == (1,)


def example_request(signature: Signature, example: Mapping[str, object]) -> Request:
    """A request from one mapping that holds both inputs and parameters."""
    parameters = signature.parameters_in(example)
    inputs = {name: value for name, value in example.items() if name not in parameters}
    return make_request(signature, inputs, parameters)


def input_spec(signature: Signature, name: str) -> TensorSpec:
    if name not in signature.request_inputs:
        first, *others = signature.inputs.values()
        is_one_vector = not others and len(first.dims) == 1 and not first.is_column
        advice = (
            " If that is one of its columns, list each row's values in the model's order." * is_one_vector
        )
        raise InvalidArgument(f"There is no input {brief(name)}. {_inputs_text(signature)}{advice}")
    return signature.request_inputs[name]


def layout_of(signature: Signature, *named_shapes: tuple[str, Shape]) -> Layout:
    """All that follows from the shapes of the inputs that were given. `complete` adds the rest."""
    known = signature.known_layouts
    layout: Layout | None = known.get(named_shapes)
    if layout is None:
        if len(known) >= _MAX_KNOWN_LAYOUTS:
            known.clear()
        layout = known[named_shapes] = _work_out_layout(signature, dict(named_shapes))
    return layout


def _work_out_layout(signature: Signature, shapes: Mapping[str, Shape]) -> Layout:
    for name in signature.inputs:
        if name not in shapes and (name not in signature.defaults or not shapes):
            raise InvalidArgument(f"Input {name!r} is missing. {_inputs_text(signature)}")

    sizes: dict[str, int] = {}
    rows = {name: _match(name, signature.inputs[name], shape, sizes) for name, shape in shapes.items()}
    if len(set(rows.values())) > 1:
        counts = (f"{name!r} has {'no batch axis' if n is None else n}" for name, n in rows.items())
        raise InvalidArgument(f"Inputs must have the same number of rows, but {' and '.join(counts)}.")
    for name, default in signature.defaults.items():
        spec = signature.inputs[name]
        if name not in shapes and default.ndim:
            _match(name, spec, default.shape, sizes)
    for name, spec in signature.inputs.items():
        if not sizes.keys() >= set(spec.dim_names):
            raise InvalidArgument(f"Input {name!r} ({spec}) is needed, as no other input gives its size.")

    (row_count,) = set(rows.values())
    is_single, row_count = row_count is None, 1 if row_count is None else row_count
    key = tuple(sizes[dim] for dim in signature.input_dims if dim not in signature.mixed_dims)
    # A size of zero counts as one, or it would hide other sizes that are too large for any array.
    counted = {dim: max(sizes[dim], 1) for dim in signature.input_dims}
    # Counting outputs too stops a small request from asking for an enormous reply.
    nbytes = max(
        sum(
            math.prod(spec.shape(row_count or 1, counted, 1)) * spec.datatype.dtype.itemsize
            for spec in specs.values()
        )
        for specs in (signature.inputs, signature.outputs)
    )
    extent = tuple(counted.values())
    return Layout(row_count, is_single, sizes, key, extent, math.prod(extent), nbytes)


def complete(
    signature: Signature, inputs: dict[str, Values], layout: Layout, parameters: Mapping[str, object] | None
) -> tuple[Layout, Mapping[str, Any]]:
    """Fills in what a caller may leave out: `inputs` in place, then the final layout and the parameters."""
    if signature.shared_inputs:
        parameters = move_shared_inputs(signature.shared_inputs, inputs, parameters or {})
    if layout.is_single or signature.defaults:
        _complete_inputs(signature, inputs, layout)
    for name in signature.string_inputs:
        layout = _with_strings(layout, inputs[name])
    checked = signature.default_parameters
    if parameters or checked is None:
        checked = _check_parameters(signature, parameters or {})
        # repr tells apart what == doesn't (0.0 and -0.0), and makes NaN equal to itself.
        if (text := repr(checked)) != repr(signature.default_parameters):
            layout = replace(layout, key=(layout.key, text))
    return layout, checked


def requests_like(
    signature: Signature, first: Request, others: Iterable[tuple[dict[str, Values], Layout]]
) -> Iterator[Request]:
    """Completes more inputs, with the parameters that `first` already has."""
    text = repr(first.parameters)
    are_usual = text == repr(signature.default_parameters)
    for inputs, layout in others:
        _complete_inputs(signature, inputs, layout)
        for name in signature.string_inputs:
            layout = _with_strings(layout, inputs[name])
        yield replace(
            first, inputs=inputs, layout=layout if are_usual else replace(layout, key=(layout.key, text))
        )


def check_count(name: str, value: object) -> int:
    """A timeout or a priority."""
    if type(value) is int and 0 <= value < 2**64:
        return value
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**64:
        raise InvalidArgument(f"{name} is {brief(value)}, but must be a whole number, 0 or more.")
    return math.ceil(value)


def _inputs_text(signature: Signature) -> str:
    listed = ", ".join(f"{name} ({spec})" for name, spec in signature.inputs.items())
    return f"Model {signature.name!r} takes {listed}."


def _match(name: str, spec: TensorSpec, shape: Shape, sizes: dict[str, int]) -> int | None:
    """The rows in `shape`, or None for a single example. Records the sizes of named dimensions."""
    row_shape = list(shape)
    rows = row_shape.pop(spec.batch_axis) if len(shape) == len(spec.dims) + 1 else None
    if not spec.fits_row(row_shape):
        batched, single = (
            ", ".join(map(str, dims)) for dims in (spec.with_batch("rows", spec.dims), spec.dims)
        )
        raise InvalidArgument(
            f"Input {name!r} has shape {list(shape)}, but must be [{batched}], or [{single}] for one example."
        )
    for dim, size in zip(spec.dims, row_shape, strict=True):
        if isinstance(dim, str) and sizes.setdefault(dim, size) != size:
            raise InvalidArgument(
                f"Input {name!r} has shape {list(shape)}, so {dim} is {size}, "
                f"but elsewhere {dim} is {sizes[dim]}."
            )
    return rows


def _complete_inputs(signature: Signature, inputs: dict[str, Values], layout: Layout) -> None:
    """Gives a single example its batch axis, and omitted inputs their defaults."""
    for name, spec in signature.inputs.items():
        given = inputs.get(name)
        if given is None:
            shape = spec.shape(layout.rows, layout.sizes)
            try:
                row = np.broadcast_to(signature.defaults[name], spec.row_shape(layout.sizes))
                inputs[name] = np.broadcast_to(stack_along([row], spec.batch_axis), shape)
            except ValueError:
                raise InvalidArgument(
                    f"Input {name!r} would have the impossible shape {list(shape)}."
                ) from None
        elif layout.is_single and isinstance(given, np.ndarray):
            inputs[name] = stack_along([given], spec.batch_axis)


def _check_parameters(signature: Signature, given: Mapping[str, object]) -> dict[str, Any]:
    for name in given:
        if name in SEQUENCE_PARAMETERS and name not in signature.parameters:
            raise InvalidArgument(
                f"Parameter {name!r} is for sequences, but model {signature.name!r} has no state."
            )
        if name not in signature.parameters:
            known = ", ".join(signature.parameters) or "none"
            raise InvalidArgument(
                f"There is no parameter {brief(name)}. Model {signature.name!r} takes {known}."
            )
    values = {}
    for name, spec in signature.parameters.items():
        if name not in given and spec.required:
            raise InvalidArgument(f"Parameter {name!r} is missing.")
        values[name] = spec.check(given[name]) if name in given else spec.default
    return values


def _with_strings(layout: Layout, strings: Any) -> Layout:
    """Counts one input's strings: the longest adds to the extent, and all add to the bytes."""
    if type(strings) is not tuple:
        # A default is one string, repeated very many times.
        strings = strings[(*(slice(None) if stride else slice(1) for stride in strings.strides), ...)].flat
    lengths = list(map(len, strings))
    longest = (max(lengths) if lengths else 1) or 1
    extent, length = (*layout.extent, longest), layout.length * longest
    nbytes = layout.nbytes + sum(lengths) + _STRING_OVERHEAD_BYTES * len(lengths)
    return Layout(layout.rows, layout.is_single, layout.sizes, layout.key, extent, length, nbytes)
