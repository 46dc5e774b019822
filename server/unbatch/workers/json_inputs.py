"""Turns the text of a row's JSON inputs into the objects that the model takes."""

from collections.abc import Mapping
from typing import Any

from unbatch.models.json_types import JsonType
from unbatch.workers.failures import describe_failure
from unbatch.workers.messages import Failure
from unbatch_client.errors import InvalidArgument


def read_json_row(json_types: Mapping[str, JsonType], texts: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, json_type in json_types.items():
        try:
            values[name] = json_type.read(texts[name])
        except ValueError as error:
            raise InvalidArgument(f"Input {name!r} {error}.") from None
    return values


def read_json_batch(
    json_types: Mapping[str, JsonType], columns: Mapping[str, Any], rows: int
) -> dict[str, list[Any]] | Failure:
    """A failure names every bad row. The model has not run, so the others can still be its first try."""
    values, failures = [], {}
    for at in range(rows):
        try:
            values.append(read_json_row(json_types, {name: columns[name][at] for name in json_types}))
        except Exception as error:  # a user's validator may raise anything
            failures[at] = describe_failure(error, None, list(columns.values()))
    if failures:
        return Failure.of_rows(failures)
    return {name: [row[name] for row in values] for name in json_types}
