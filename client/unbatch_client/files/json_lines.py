"""JSON Lines: one example a line."""

import itertools
import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.files.source import Record
from unbatch_client.files.text import TextSource
from unbatch_client.metadata import ModelMetadata
from unbatch_client.wire.datatypes import Array, Datatype
from unbatch_client.wire.json_rows import json_rows
from unbatch_client.wire.media import from_b64, is_b64
from unbatch_client.wire.values import NonFiniteToken, from_json

_SAMPLE_ROWS = 100  # among which a key to keep must be found
_decode = msgspec.json.Decoder().decode


class JsonLines(TextSource):
    """A record holds a line's number, its value or else its error, and its length."""

    def __init__(
        self, path: Path, model: ModelMetadata, keep: Sequence[str], charset: str | None, cleanup: ExitStack
    ) -> None:
        super().__init__(path, charset, cleanup)
        self._model, self._keep, self._optional = model, keep, model.optional_inputs
        self.skipped = set()
        records = self._parse_lines()
        first = list(itertools.islice(records, _SAMPLE_ROWS if keep else 1))
        self.records = itertools.chain(first, records)
        if first and path.suffix.lower() == ".json" and not self._may_be_example(first[0][1]):
            raise InvalidArgument(
                "It must have one example on each line. To rewrite a JSON list that way, run jq -c '.[]', "
                "or give pandas' to_json orient='records' and lines=True."
            )
        for name in keep:
            if first and not any(isinstance(value, dict) and name in value for _, value, _ in first):
                raise InvalidArgument(f"There is no key {name!r} to keep in its first {len(first)} rows.")

    def arrays(self, records: Sequence[Record]) -> dict[str, Array]:
        values = [value for _, value, _ in records]
        for value in values:
            if isinstance(value, InvalidArgument):
                raise value
        rows = name_values(self._model, values)
        keys, inputs = set().union(*rows), self._model.inputs
        if not keys & inputs.keys():
            raise InvalidArgument(f"It has {brief(sorted(keys))}, but the model's inputs are {inputs}.")
        self.skipped |= keys.difference(inputs, self._keep)
        return read_values(self._model, rows)

    def gaps(self, record: Record) -> Hashable:
        row = record[1] if isinstance(record[1], dict) else {}
        return tuple([row.get(name) is None for name in self._optional])

    def kept(self, records: Sequence[Record]) -> dict[str, list[Any]]:
        rows = [value if isinstance(value, dict) else {} for _, value, _ in records]
        return {name: [row.get(name) for row in rows] for name in self._keep}

    def size_in_bytes(self, record: Record) -> int:
        length: int = record[2]
        return length

    def _may_be_example(self, value: object) -> bool:
        """As opposed to the first line of an indented document, or a whole list of records."""
        if isinstance(value, list) and not self._model.json_inputs:
            return not any(isinstance(each, dict) and not is_b64(each) for each in value)
        return not isinstance(value, InvalidArgument)

    def _parse_lines(self) -> Iterator[Record]:
        for number, line in enumerate(self._lines, 1):
            try:
                yield number, _decode(line), len(line)
            except (ValueError, RecursionError):
                if line.strip():
                    yield number, _parse_or_explain(line), len(line)


def name_values(model: ModelMetadata, examples: Sequence[Any]) -> list[Mapping[str, Any]]:
    """Each example's JSON, by input."""
    may_be_bare = bool(model.json_inputs)
    rows: list[Mapping[str, Any]] = []
    for example in examples:
        if type(example) is not dict or may_be_bare:
            rows.append(model.by_name(example))
        elif "b64" in example and is_b64(example) and "b64" not in model.inputs:
            rows.append(dict.fromkeys(model.by_name(None), example))
        else:
            rows.append(example)
    return rows


def read_values(model: ModelMetadata, rows: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    """The inputs that the rows give, rows first. Tables are exported with null for a missing value."""
    arrays = {}
    for name, tensor in model.inputs.items():
        if tensor.datatype.is_json and not tensor.optional:
            values = [row[name] for row in rows if name in row]
        else:
            values = [value for row in rows if (value := row.get(name)) is not None]
        try:
            if 0 < len(values) < len(rows):
                raise ValueError("is in only some rows")
            if values:
                arrays[name] = _read_column(values, tensor.datatype)
        except (ValueError, RecursionError) as error:
            raise InvalidArgument(f"Input {name!r} {error}.") from None
    return arrays


def _parse_or_explain(line: str) -> object:
    """Python's own parser is slower, but it reads NaN and explains errors."""
    try:
        return json.loads(line.rstrip().encode().decode(), parse_constant=NonFiniteToken)
    except UnicodeEncodeError as error:
        return InvalidArgument(f"It holds {line[error.start]!r}, which is not text.")
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        return InvalidArgument(f"{cause}. Each line must be one whole JSON value.")
    except (ValueError, RecursionError) as error:
        return InvalidArgument(f"The JSON can't be read: {error}.")


def _read_column(values: list[Any], datatype: Datatype) -> Array:
    if datatype.is_json:
        return json_rows(values)
    if datatype.is_string:
        return from_json(_with_bytes(values), datatype)
    if set(map(type, values)) == {list} and len(set(map(len, values))) == 1:
        flat = from_json(list(itertools.chain.from_iterable(values)), datatype)  # which is far quicker
        return flat.reshape(len(values), len(values[0]), *flat.shape[1:])
    return from_json(values, datatype)


def _with_bytes(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_bytes, value))
    return from_b64(value["b64"]) if is_b64(value) else value
