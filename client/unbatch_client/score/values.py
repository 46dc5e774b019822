"""A request's outputs as JSON text for each row."""

import contextlib
import json
from typing import Any, TypeAlias

import msgspec
import numpy as np

from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Pack, unpack
from unbatch_client.result import Result
from unbatch_client.wire.media import to_text_or_b64
from unbatch_client.wire.number_text import row_texts

Columns: TypeAlias = dict[str, list[bytes]]

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_encode_lines = msgspec.json.Encoder().encode_lines


def written_outputs(model: ModelMetadata) -> list[str]:
    """Rows are written without padding, so the lengths that the server adds are of no use."""
    return [name for name in model.outputs if not _is_added_lengths(model, name)]


def output_columns(pack: Pack, result: Result) -> Columns:
    model = pack.model
    names = [name for name in result if not _is_added_lengths(model, name)]
    if len(names) == len(result) and model.is_batched:
        axes = {name: tensor.batch_axis for name, tensor in model.outputs.items()}
        columns = {name: _texts(result[name], axes.get(name) or 0) for name in names}
        if all(len(column) == pack.row_count for column in columns.values()):
            return columns
    rows = unpack(pack, result)
    return {name: [_texts(_as_rows(row[name]))[0] for row in rows] for name in names}


def json_texts(values: list[Any]) -> list[bytes]:
    with contextlib.suppress(TypeError, UnicodeEncodeError):
        if b"null" not in (text := _encode_lines(values)):  # which is also how msgspec writes NaN
            return text.splitlines()
    return [to_json(value).encode(errors="backslashreplace") for value in values]


def _is_added_lengths(model: ModelMetadata, name: str) -> bool:
    padded = model.outputs.get(name.removesuffix("_lengths")) if name.endswith("_lengths") else None
    return padded is not None and (name not in model.outputs or model.has_own_dim(padded.name))


def _as_rows(output: Any) -> Any:
    return output[np.newaxis] if isinstance(output, np.ndarray) else [output]


def _texts(output: Any, rows_axis: int = 0) -> list[bytes]:
    if not isinstance(output, np.ndarray):
        return json_texts(output)
    rows = np.moveaxis(output, rows_axis, 0)
    if not rows.dtype.hasobject:
        return row_texts(rows)
    strings = np.fromiter(map(to_text_or_b64, rows.flat), object, rows.size)
    return json_texts(strings.reshape(rows.shape).tolist())
