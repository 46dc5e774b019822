"""A request's outputs as plain Python values, one for each row."""

import base64
from typing import Any, TypeAlias

import numpy as np
import orjson

from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Pack, unpack
from unbatch_client.result import Result
from unbatch_client.wire.datatypes import Array

Columns: TypeAlias = dict[str, list[Any]]


def written_outputs(model: ModelMetadata) -> list[str]:
    """Rows are written without padding, so the lengths that the server adds are of no use."""
    return [name for name in model.outputs if not _is_added_lengths(model, name)]


def output_columns(pack: Pack, result: Result) -> Columns:
    model = pack.model
    names = [name for name in result if not _is_added_lengths(model, name)]
    if len(names) == len(result) and model.is_batched:
        axes = {name: tensor.batch_axis for name, tensor in model.outputs.items()}
        columns = {name: _plain(result[name], axes.get(name) or 0) for name in names}
        if all(isinstance(each, list) and len(each) == pack.row_count for each in columns.values()):
            return columns
    rows = unpack(pack, result)
    return {name: [_plain(row[name]) for row in rows] for name in names}


def _is_added_lengths(model: ModelMetadata, name: str) -> bool:
    padded = model.outputs.get(name.removesuffix("_lengths")) if name.endswith("_lengths") else None
    return padded is not None and model.has_own_dim(padded.name)


def _plain(output: Any, rows_axis: int = 0) -> Any:
    if not isinstance(output, np.ndarray):
        return output  # parsed JSON
    array = np.moveaxis(output, rows_axis, 0) if rows_axis else output
    if array.dtype.hasobject:
        array = np.fromiter(map(_text, array.flat), object, array.size).reshape(array.shape)
    elif "float" in array.dtype.name and array.itemsize < 8:
        array = _shortest(array.astype(np.float32))
    return array.tolist()


def _shortest(array: Array) -> Array:
    """The float64 with the fewest digits for each float32: 0.1, and not 0.10000000149011612."""
    text = orjson.dumps(array.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)
    return np.where(np.isfinite(array), np.array(orjson.loads(text), np.float64).reshape(array.shape), array)


def _text(string: str | bytes) -> str | dict[str, str]:
    if isinstance(string, str):
        return string
    try:
        return string.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(string).decode()}
