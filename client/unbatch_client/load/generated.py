"""Random inputs that fit a model's metadata."""

import string
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from unbatch_client.load.errors import LoadError, NeedsRealInputs
from unbatch_client.metadata import ModelMetadata, TensorMetadata
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.values import convert

Range: TypeAlias = tuple[float, float]  # both ends included

DEFAULT_DIM = (8, 32)
DEFAULT_FLOATS = (0, 1)
DEFAULT_INTEGERS = (0, 99)  # valid as token ids and as int8
DEFAULT_WORDS = (4, 16)


class RandomRows:
    """Endless rows, in groups of equal shapes so that each group can be one request."""

    def __init__(
        self, model: ModelMetadata, dims: Mapping[str, Range], values: Mapping[str, Range], seed: int
    ) -> None:
        if not model.inputs:
            raise LoadError(f"The server's metadata lists no inputs for {model.name!r}.")
        variable = [
            dim for tensor in model.inputs.values() for dim in tensor.row_dims if isinstance(dim, str)
        ]
        for tensor in model.inputs.values():
            if tensor.datatype.is_json and not tensor.optional:
                raise NeedsRealInputs(
                    f"Input {tensor.name!r} is JSON, which can't be made up. Give --inputs FILE."
                )
        _check_names("--dim", dims, "variable dimension", list(dict.fromkeys(variable)))
        _check_names("--values", values, "input", list(model.inputs))
        self._tensors = [  # an optional input that all rows share is a weight, so it keeps its default
            tensor
            for tensor in model.inputs.values()
            if not (tensor.datatype.is_json or (tensor.shared and tensor.optional))
        ]
        self._dims = {name: dims.get(name, DEFAULT_DIM) for name in variable}
        self._values = values
        self._random = np.random.default_rng(seed)

    def __str__(self) -> str:
        ranges = [f"{name} from {low:g} to {high:g}" for name, (low, high) in self._dims.items()]
        return ", ".join(["generated", *ranges])

    def in_groups_of(self, group_size: int) -> Iterator[dict[str, Array]]:
        shared = {tensor.name: self._row(tensor, {}) for tensor in self._tensors if tensor.shared}
        while True:
            sizes = {name: int(self._integers(bounds, ())) for name, bounds in self._dims.items()}
            for _ in range(group_size):
                yield {tensor.name: self._row(tensor, sizes) for tensor in self._tensors} | shared

    def _row(self, tensor: TensorMetadata, sizes: Mapping[str, int]) -> Array:
        shape = tuple(sizes[dim] if isinstance(dim, str) else dim for dim in tensor.row_dims)
        try:
            return convert(self._draw(tensor, shape), tensor.datatype)
        except ValueError as error:
            raise LoadError(f"--values doesn't suit input {tensor.name!r}: {error}.") from None

    def _draw(self, tensor: TensorMetadata, shape: tuple[int, ...]) -> Array:
        bounds = self._values.get(tensor.name)
        if tensor.datatype.is_float:
            low, high = bounds or DEFAULT_FLOATS
            return self._random.uniform(low, high, shape)
        if tensor.datatype.is_string:
            word_counts = self._integers(bounds or DEFAULT_WORDS, shape)
            return np.array([self._text(count) for count in word_counts.flat], object).reshape(shape)
        return self._integers(
            bounds or ((0, 1) if tensor.datatype.name == "bool" else DEFAULT_INTEGERS), shape
        )

    def _integers(self, bounds: Range, shape: tuple[int, ...]) -> Array:
        if any(bound != int(bound) for bound in bounds):
            raise ValueError("it takes whole numbers")
        return self._random.integers(int(bounds[0]), int(bounds[1]), shape, endpoint=True)

    def _text(self, word_count: int) -> str:
        words = self._random.choice(list(string.ascii_lowercase), (word_count, 5))
        return " ".join(map("".join, words))


def _check_names(flag: str, given: Mapping[str, Range], kind: str, known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise LoadError(
                f"{flag} names {name!r}, but the model has no such {kind}. It has {known or 'none'}."
            )
