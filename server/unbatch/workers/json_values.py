"""JSON values in a worker: their text becomes the objects that the model takes, and its own goes back."""

from collections.abc import Mapping
from typing import Any

from unbatch.models.json_types import JsonType
from unbatch.workers.failures import describe_failure
from unbatch.workers.messages import Failure
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_rows import json_rows


class JsonColumn:
    """An output that arrives as the array that it was made of. Pickling that is eight times slower."""

    def __init__(self, texts: Array) -> None:
        self._texts = list(map(bytes, texts))

    def __reduce__(self) -> tuple[Any, ...]:
        return json_rows, (self._texts,)


def read_json_row(json_types: Mapping[str, JsonType], texts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _read(name, json_type, texts[name]) for name, json_type in json_types.items()}


def read_json_batch(
    json_types: Mapping[str, JsonType], columns: Mapping[str, Any]
) -> dict[str, list[Any]] | Failure:
    """A failure names every bad row. The model has not run, so the others can still be its first try."""
    values: dict[str, list[Any]] = {name: [] for name in json_types}
    failures: dict[int, Failure] = {}
    for name, json_type in json_types.items():
        for at, text in enumerate(columns[name]):
            try:
                values[name].append(_read(name, json_type, text))
            except Exception as error:  # a user's validator may raise anything
                failures.setdefault(at, describe_failure(error, None, list(columns.values())))
    return Failure.of_rows(failures) if failures else values


def _read(name: str, json_type: JsonType, text: bytes) -> Any:
    try:
        return json_type.read(text)
    except ValueError as error:
        raise InvalidArgument(f"Input {name!r} {error}.") from None
