"""Requests made up from a signature, or in the likeness of a real one."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.validation import make_request
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.values import convert

_PROSE = (
    "Rain is expected over the northern hills by Friday evening. Why did the invoice for 42 chairs "
    "never arrive? Stir the lentils, then add salt! Our team lost the final again, and nobody was surprised."
)
_LEAST_TEXT_CHARS = 32


class _Variation(NamedTuple):
    length: float  # times the original's, where lengths may differ within a batch
    magnitude: float  # times the original's, for floats


_OF_FIXED_LENGTH = (_Variation(1, 0.1), _Variation(1, 4))
# Two are shorter, so that padding is still tried on several rows if the model refuses the longer one.
_OF_ANY_LENGTH = (_Variation(1, 4), _Variation(0.5, 1), _Variation(0.25, 0.5), _Variation(2, 1))


def sample_example(signature: Signature, named_dimension_size: int = 4) -> dict[str, Any]:
    """The model's own example if it has one, and otherwise a row of ones."""
    if signature.example is not None:
        return dict(signature.example)
    example: dict[str, Any] = {}
    for name, spec in signature.inputs.items():
        value = convert("some text" if spec.datatype.is_string else 1, spec.datatype)
        example[name] = np.broadcast_to(value, spec.shape(1, {}, named_dimension_size))
    for name, parameter in signature.parameters.items():
        if parameter.required:
            example[name] = parameter.kind(1) if parameter.kind else parameter.choices[0]
    return example


def single_rows(signature: Signature, request: Request) -> Iterator[Request]:
    for at in range(request.layout.rows):
        yield _with_inputs(signature, request, request.piece(signature, at, at + 1).arrays(signature))


def made_up_neighbours(signature: Signature, row: Request) -> Iterator[Request]:
    """Rows that may share a batch with `row`, but hold other values. They are the same at every start."""
    random = np.random.default_rng(0)
    # A mask says which values are real. A made-up one could hide them all, and leave only padding.
    masks = {name for name in row.inputs if "mask" in name.lower() and len(row.inputs) > 1}

    # For a model that is strict about its inputs, the first keeps each value's place and sign.
    originals = row.arrays(signature)
    inputs = dict(originals)
    for name, spec in signature.inputs.items():
        if spec.datatype.is_float and name not in masks:
            inputs[name] = inputs[name].astype(float) * random.uniform(0.25, 1, inputs[name].shape)
    yield _with_inputs(signature, row, inputs)

    for variation in _OF_ANY_LENGTH if signature.mixed_dims or signature.string_inputs else _OF_FIXED_LENGTH:
        sizes = {dim: math.ceil(row.layout.sizes[dim] * variation.length) for dim in signature.mixed_dims}
        for name, spec in signature.inputs.items():
            like, shape = originals[name], spec.shape(1, {**row.layout.sizes, **sizes})
            draw = _texts if spec.datatype.is_string else _floats if spec.datatype.is_float else _integers
            inputs[name] = np.resize(like, shape) if name in masks else draw(like, shape, variation, random)
        yield _with_inputs(signature, row, inputs)


def _with_inputs(signature: Signature, request: Request, inputs: dict[str, Array]) -> Request:
    # None is a parameter's default, but not a value that a caller may give.
    parameters = {
        name: value
        for name, value in request.parameters.items()
        if value is not signature.parameters[name].default
    }
    return make_request(signature, inputs, parameters)


def _floats(
    like: Array, shape: tuple[int, ...], variation: _Variation, random: "np.random.Generator"
) -> Array:
    values = like.astype(float)
    values = values[np.isfinite(values)]
    low, high = (values.min(initial=0), values.max(initial=0)) if values.any() else (0, 1)
    largest = float(np.finfo(np.float16 if like.dtype == np.float16 else np.float32).max) / 2
    low, high = np.clip([low, high], -largest / variation.magnitude, largest / variation.magnitude)
    return random.uniform(low, high, shape) * variation.magnitude


def _integers(like: Array, shape: tuple[int, ...], _: _Variation, random: "np.random.Generator") -> Array:
    """Never beyond the original's range, as they may be indices into a table."""
    low, high = int(like.min(initial=0)), int(like.max(initial=1))
    values: Array = random.integers(low, high, shape, like.dtype, endpoint=True)
    if values.size > 1:
        values.flat[0] = high  # zeros alone often mean that the row is all padding
    if values.size and np.array_equal(values, like):
        values.flat[-1] = low if values.flat[-1] == high else high
    return values


def _texts(
    like: Array, shape: tuple[int, ...], variation: _Variation, random: "np.random.Generator"
) -> Array:
    chars = int(max([_LEAST_TEXT_CHARS, *map(len, like.flat)]) * variation.length)
    words = _PROSE.split()
    texts = []
    for start in random.integers(len(words), size=math.prod(shape)):
        text = " ".join(itertools.islice(itertools.cycle(words), start, start + chars))
        texts.append(text[:chars])
    return np.array(texts, object).reshape(shape)
