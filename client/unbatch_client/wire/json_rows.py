"""The datatype `json`, which is one JSON value for each row. An array holds each value as its text.

A ValueError here continues a sentence that the caller starts with the tensor's name.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec
import numpy as np
import orjson

from unbatch_client.errors import brief
from unbatch_client.wire.datatypes import Array

_MAX_RANK_LOOKED_AT = 64  # a list may hold itself
_ONLY_PLAIN_VALUES = (
    orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
)
_decode_strict = msgspec.json.Decoder().decode


class JsonText(bytes):
    """One value as UTF-8. As in a tensor, a float that isn't finite is a bare NaN or Infinity."""

    __slots__ = ()

    @classmethod
    def of(cls, value: object) -> "JsonText":
        try:
            # orjson is far quicker, but knows only plain values, and writes null for NaN.
            if b"null" not in (text := orjson.dumps(value, option=_ONLY_PLAIN_VALUES)):
                return cls(text)
        except TypeError:
            pass
        try:
            return cls(_encode(value).encode())
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"can't be written as JSON: {error}") from None

    def split_floats(self) -> tuple[str, list[float]]:
        """Its text without its floats, and those. They may differ by rounding between equal answers."""
        floats: list[str] = []
        rest = json.loads(self, parse_float=floats.append)
        return json.dumps(rest), list(map(float, floats))


def parse_value(text: bytes) -> Any:
    try:
        return _decode_strict(text)
    except (ValueError, RecursionError):
        pass  # Python's own parser is slower, but it reads NaN and explains errors
    try:
        return json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"holds {brief(bytes(text))}, which is not JSON text: {error}") from None


def json_rows(values: Iterable[object]) -> Array:
    """No JSON value is `bytes`, so those are taken for a value's text."""
    texts = [JsonText(value) if isinstance(value, bytes) else JsonText.of(value) for value in values]
    return np.fromiter(texts, object, len(texts))


def json_example(value: object) -> Array:
    """One value with no batch axis, even if it is a list."""
    is_converted = isinstance(value, np.ndarray) and not value.ndim
    return json_rows([value.item() if is_converted else value]).reshape(())  # type: ignore[attr-defined]


def with_json_examples(
    inputs: Mapping[str, object], json_inputs: Collection[str], row_ranks: Mapping[str, int]
) -> Mapping[str, object]:
    """A list for a JSON input is its rows, unless another input shows that the request is one example."""
    lists = [name for name in json_inputs if isinstance(inputs.get(name), list | tuple)]
    others = [name for name in row_ranks if name not in lists and inputs.get(name) is not None]
    if lists and any(_rank(inputs[name]) == row_ranks[name] for name in others):
        try:
            return {**inputs, **{name: json_example(inputs[name]) for name in lists}}
        except ValueError:
            pass  # converting it as rows fails in the same way, and names the input
    return inputs


def holds_json(array: Array) -> bool:
    return array.dtype.hasobject and array.size > 0 and type(array.flat[0]) is JsonText


def parse_rows(array: Array) -> Any:
    """A list of the rows' values, or the value itself if there is no batch axis."""
    return list(map(parse_value, array)) if array.ndim else parse_value(array.item())


def is_bare_object(value: Mapping[Any, Any], json_input: str, input_names: Collection[str]) -> bool:
    """Whether an object is the value of a model's main input, as opposed to its inputs by name."""
    return json_input not in value or (len(input_names) == 1 and len(value) > 1)


def _rank(value: object) -> int:
    rank = 0
    while isinstance(value, list | tuple) and rank < _MAX_RANK_LOOKED_AT:
        rank, value = rank + 1, value[0] if value else None
    return rank + int(getattr(value, "ndim", hasattr(value, "__array__")))


def _plain(value: Any) -> Any:
    """For what the json module doesn't know: arrays, pydantic's models, dataclasses, dates and so on."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes | bytearray | memoryview):
        raise TypeError("it holds bytes")
    return msgspec.to_builtins(value, enc_hook=_plain_or_refuse)


def _plain_or_refuse(value: Any) -> Any:
    if hasattr(value, "tolist") or hasattr(value, "model_dump"):
        return _plain(value)
    raise TypeError(f"it holds a value of type {type(value).__name__}")


_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode
