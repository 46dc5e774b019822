"""Rows made up in the likeness of another."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from unbatch.checking.rows import with_inputs
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_rows import json_rows, parse_value

_PROSE = (
    "Rain is expected over the northern hills by Friday evening. Why did the invoice for 42 chairs "
    "never arrive? Stir the lentils, then add salt! Our team lost the final again, and nobody was surprised."
)
_LEAST_TEXT_CHARS = 32


class _Variation(NamedTuple):
    length: float  # times the original's, where lengths may differ within a batch
    magnitude: float  # times the original's, for floats
    least_top_integer: int = 1


# Two are shorter, so that padding is still tried on several rows if the model refuses the longer one.
_VARIATIONS = (_Variation(1, 4), _Variation(0.5, 0.1), _Variation(0.25, -1), _Variation(2, 1))
# For when those give too few rows: a model may refuse some, and a lone 0 or 1 has only two values.
_SPARE_VARIATIONS = tuple(_Variation(length, 0.5, 9) for length in (1, 0.75, 1, 0.5, 1))


def made_up_neighbours(signature: Signature, row: Request) -> Iterator[Request]:
    """Rows that may share a batch with `row`, but hold other values. They are the same at every start."""
    random = np.random.default_rng(0)
    # A mask says which values are real. A made-up one could hide them all, and leave only padding.
    masks = {name for name in row.inputs if "mask" in name.lower() and len(row.inputs) > 1}
    originals = row.arrays(signature)

    def varied(variation: _Variation) -> Request:
        sizes = {dim: math.ceil(row.layout.sizes[dim] * variation.length) for dim in signature.mixed_dims}
        inputs = {}
        for name, spec in signature.inputs.items():
            like, shape = originals[name], spec.shape(1, {**row.layout.sizes, **sizes})
            draw = _texts if spec.datatype.is_string else _floats if spec.datatype.is_float else _integers
            draw = _json_values if spec.datatype.is_json else draw
            inputs[name] = np.resize(like, shape) if name in masks else draw(like, shape, variation, random)
        return with_inputs(signature, row, inputs)

    def shrunk() -> Request:
        """A row close to the original, with each value's place and sign, which a strict model may accept."""
        inputs = dict(originals)
        for name, spec in signature.inputs.items():
            if spec.datatype.is_float and name not in masks:
                inputs[name] = inputs[name].astype(float) * random.uniform(0.25, 1, inputs[name].shape)
            elif spec.datatype.is_json:
                inputs[name] = json_rows([_vary_leaves(parse_value(inputs[name].item()), shrink)])
        return with_inputs(signature, row, inputs)

    def shrink(leaf: Any) -> Any:
        if type(leaf) is int:
            return leaf + int(random.integers(3))
        return leaf * random.uniform(0.25, 1) if type(leaf) is float else leaf

    yield from map(varied, _VARIATIONS)
    for variation in _SPARE_VARIATIONS:
        yield shrunk()
        yield varied(variation)


def _json_values(
    like: Array, shape: tuple[int, ...], variation: _Variation, random: "np.random.Generator"
) -> Array:
    """The same keys and lengths, with other numbers and texts."""

    def vary(leaf: Any) -> Any:
        draw = {str: _texts, float: _floats, int: _integers}.get(type(leaf))
        original = np.array(leaf, object if type(leaf) is str else None)
        is_huge = type(leaf) is int and original.dtype.hasobject
        return np.asarray(draw(original, (), variation, random)).item() if draw and not is_huge else leaf

    return json_rows([_vary_leaves(parse_value(like.item()), vary)])


def _vary_leaves(value: Any, vary: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _vary_leaves(item, vary) for key, item in value.items()}
    return [_vary_leaves(item, vary) for item in value] if isinstance(value, list) else vary(value)


def _floats(
    like: Array, shape: tuple[int, ...], variation: _Variation, random: "np.random.Generator"
) -> Array:
    values = like.astype(float)
    values = values[np.isfinite(values)]
    low, high = (values.min(initial=0), values.max(initial=0)) if values.any() else (0, 1)
    largest = float(np.finfo(np.float16 if like.dtype == np.float16 else np.float32).max) / 2
    limit = largest / abs(variation.magnitude)
    low, high = np.clip([low, high], -limit, limit)
    return random.uniform(low, high, shape) * variation.magnitude


def _integers(
    like: Array, shape: tuple[int, ...], variation: _Variation, random: "np.random.Generator"
) -> Array:
    """Small, or within the original's range, as they may be indices into a table."""
    low, high = int(like.min(initial=0)), int(like.max(initial=1))
    if like.dtype != bool:
        high = max(high, variation.least_top_integer)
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
