"""Tables whose columns have an order, and perhaps names: CSV text, and pandas' data frames as JSON.

Each becomes the message of a predict request. Both find a model's inputs among their columns by one rule.
"""

import contextlib
import json
from encodings import normalize_encoding
from encodings.aliases import aliases
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from unbatch.api.protocols.codec import check_quick
from unbatch.api.protocols.tf_instances import CELL_COST_BYTES
from unbatch.models.mixed_request import row_specs
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.codec import Buffer, Decoder
from unbatch_client.wire.csv_header import columns_by_name
from unbatch_client.wire.csv_table import read_csv
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.values import to_json

_MAX_CELLS_PER_VALUE = 64  # or records that share no column could ask for any amount of memory


class _Split(msgspec.Struct):
    data: list[Any]
    columns: list[str | int] | None = None


def read_csv_body(signature: Signature, body: Buffer, charset: str, decoder: Decoder) -> dict[str, Any]:
    text = _decoded(body, charset)
    check_quick(decoder, 2 * CELL_COST_BYTES * sum(map(text.count, ",;|\t\r\n")))
    groups = read_csv(text, row_specs(signature), signature.defaults)
    if len(groups) == 1 and (columns := groups[0].arrays):
        axes = {name: axis for name in columns if (axis := signature.inputs[name].batch_axis)}
        return {
            "inputs": columns | {name: np.moveaxis(columns[name], 0, axis) for name, axis in axes.items()}
        }
    instances: list[dict[str, Any]] = [{} for group in groups for _ in group.positions]
    for positions, arrays in groups:
        for name, rows in arrays.items():
            for position, row in zip(positions, _as_json(rows), strict=True):
                instances[position][name] = row
    return {"instances": instances}


class Frames:
    """Reads data frames for one model."""

    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        self._signature = signature
        self._decoder = decoder
        self._places_among = lru_cache(maxsize=16)(self._find_places)

    def read_split(self, frame: object) -> dict[str, Any]:
        """{"columns": [NAME, ...], "data": [ROW, ...]}. An index is no input."""
        split = _as_form(frame, _Split, "dataframe_split")
        names = split.columns or []
        if str not in map(type, names):  # pandas numbers the columns that have no name
            return {"instances": split.data}
        for at, row in enumerate(split.data):
            if type(row) is not list or len(row) != len(names):
                raise InvalidArgument(f"Row {at} is {brief(row)}, but there are {len(names)} columns.")
        return self._message(split.data, self._places_among(tuple(map(str, names))))

    def read_records(self, frame: object) -> dict[str, Any]:
        """A list of objects. As in pandas, a column's place is where it first appears."""
        records = _as_form(frame, list[dict[str, Any]], "dataframe_records")
        names = tuple(dict.fromkeys(chain.from_iterable(records)))
        if len(names) * len(records) > _MAX_CELLS_PER_VALUE * sum(map(len, records)):
            raise InvalidArgument(f"The records have few of their columns in common: {brief(names)}.")
        return self._message([list(map(each.get, names)) for each in records], self._places_among(names))

    def _find_places(self, names: tuple[str, ...]) -> dict[str, list[int]]:
        signature = self._signature
        check_quick(self._decoder, len(names) * len(signature.inputs) * CELL_COST_BYTES)
        required = [name for name in signature.inputs if name not in signature.defaults]
        return columns_by_name(names, row_specs(signature), required, spare=())

    def _message(self, rows: list[list[Any]], places: dict[str, list[int]]) -> dict[str, Any]:
        check_quick(self._decoder, len(rows) * len(places) * CELL_COST_BYTES)
        return {
            "instances": [{name: self._value(name, row, own) for name, own in places.items()} for row in rows]
        }

    def _value(self, name: str, row: list[Any], places: list[int]) -> Any:
        if len(places) > 1:
            return [row[at] for at in places]
        cell = row[places[0]]
        if cell != cell:  # NaN is pandas' missing value, in a column of any type
            return None
        is_binary = type(cell) is str and self._signature.inputs[name].datatype.name == "bytes"
        return {"b64": cell} if is_binary else cell  # as MLflow writes bytes


def _decoded(body: Buffer, charset: str) -> str:
    """Without a charset, it is Unicode. Those of Python's codecs that are no charsets have no alias."""
    name = normalize_encoding(charset.lower())
    with contextlib.suppress(UnicodeError, LookupError):
        if not name or name in aliases or name in aliases.values():
            return str(body, name or json.detect_encoding(bytes(body[:4])))
    raise InvalidArgument(
        f"The CSV can't be read as {brief(charset or 'UTF-8')}. "
        "Send UTF-8, or name its encoding, as in 'Content-Type: text/csv; charset=cp1252'."
    )


def _as_form(frame: object, form: Any, key: str) -> Any:
    try:
        return msgspec.convert(frame, form)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InvalidArgument(f"{key!r} is not such a data frame: {error}.") from None


def _as_json(rows: Array) -> Any:
    return (rows if rows.dtype.hasobject else np.array(to_json(rows), object).reshape(rows.shape)).tolist()
