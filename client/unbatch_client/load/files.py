"""Inputs from .npy, .npz and JSON Lines files, or from a folder of files, as rows that fit the model."""

import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unbatch_client.errors import InvalidArgument
from unbatch_client.load.errors import LoadError
from unbatch_client.load.folders import is_media_file, sort_files
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import row_arrays
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.media import from_b64, is_b64
from unbatch_client.wire.values import NonFiniteToken, from_json


class FileRows:
    def __init__(self, path: Path, model: ModelMetadata) -> None:
        self._path = path
        self._model = model
        # Data sets come with ids and labels. These are shown, in case one is a misspelt optional input.
        self._ignored: set[str] = set()

    def __str__(self) -> str:
        return self._path.name + (f", ignoring {sorted(self._ignored)}" if self._ignored else "")

    def __iter__(self) -> Iterator[dict[str, Array]]:
        if self._path.is_dir():
            inputs, others = sort_files(self._path)
            self._ignored |= {f"*{path.suffix}" if path.suffix else path.name for path in others}
            return self._whole_files(inputs)
        if is_media_file(self._path):
            return self._whole_files([self._path])
        suffix = self._path.suffix.lower()
        if suffix in (".npy", ".npz"):
            return self._numpy_rows()
        if suffix in (".jsonl", ".ndjson", ".json", ".txt", ""):
            return self._json_rows()
        raise LoadError(
            f"{self._path} is not a .npy, .npz or JSON Lines (.jsonl) file, an image or a folder."
        )

    def _json_rows(self) -> Iterator[dict[str, Array]]:
        try:
            with self._path.open(encoding="utf-8-sig") as lines:
                for number, line in enumerate(lines, 1):
                    if line.strip():
                        yield self._checked(f"line {number}", self._parse_line, line)
        except UnicodeDecodeError as error:
            raise LoadError(f"{self._path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None

    def _parse_line(self, line: str) -> dict[str, Array]:
        try:
            record = json.loads(line.rstrip(), parse_constant=NonFiniteToken)
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise InvalidArgument(f"{cause}. Each line must be one whole JSON value.") from None
        except (ValueError, RecursionError) as error:
            raise InvalidArgument(f"The JSON can't be read: {error}.") from None
        return read_values(self._model, self._inputs_among(name_values(self._model, record)))

    def _whole_files(self, paths: list[Path]) -> Iterator[dict[str, Array]]:
        """Each is the one row of the model's only required input."""
        inputs = self._model.inputs
        required = [tensor for tensor in inputs.values() if not tensor.optional] or list(inputs.values())
        if len(required) != 1 or not required[0].datatype.is_string:
            raise LoadError(
                f"Each file in {self._path} is one row, which needs a model with one bytes or str input, "
                f'but {self._model.name!r} takes {inputs}. Use JSON Lines, with {{"b64": ...}} for a file.'
            )
        for path in paths:
            yield self._checked(path.name, self._model.by_name, path.read_bytes())

    def _numpy_rows(self) -> Iterator[dict[str, Array]]:
        try:
            arrays = {name: self._rows_first(name, array) for name, array in self._read_arrays().items()}
        except InvalidArgument as error:
            raise LoadError(f"{self._path}: {error}") from None
        row_counts = {name: len(array) for name, array in arrays.items()}
        if len(set(row_counts.values())) > 1:
            raise LoadError(f"{self._path}: its arrays hold different numbers of rows: {row_counts}.")
        for index, row in enumerate(zip(*arrays.values(), strict=True)):
            yield self._checked(f"row {index}", dict, zip(arrays, row, strict=True))

    def _read_arrays(self) -> dict[str, Any]:
        try:
            saved = np.load(self._path, mmap_mode="r")
            if isinstance(saved, np.ndarray):
                fields = saved.dtype.names
                named = {name: saved[name] for name in fields} if fields else self._model.by_name(saved)
                return self._inputs_among(named)
            with saved:
                is_unnamed = saved.files == ["arr_0"]
                return self._inputs_among(self._model.by_name(saved["arr_0"]) if is_unnamed else saved)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise LoadError(
                f"{self._path} doesn't hold plain NumPy arrays: {str(error).split('. ')[0].rstrip('.')}. "
                "For strings or rows of different lengths, use JSON Lines."
            ) from None

    def _rows_first(self, name: str, array: Array) -> Array:
        tensor = self._model.inputs[name]
        is_column = tensor.row_dims == (1,) and array.ndim == 1
        if array.ndim <= len(tensor.row_dims) and not is_column:
            return array[np.newaxis]  # a single example
        return np.moveaxis(array, 0 if is_column else tensor.batch_axis or 0, 0)

    def _inputs_among(self, record: Mapping[str, Any]) -> dict[str, Any]:
        self._ignored |= record.keys() - self._model.inputs.keys()
        inputs = {name: record[name] for name in self._model.inputs if name in record}
        if not inputs:
            raise InvalidArgument(f"It has {list(record)}, but the model's inputs are {self._model.inputs}.")
        return inputs

    def _checked(
        self, place: str, read: Callable[[Any], Mapping[str, object]], source: object
    ) -> dict[str, Array]:
        try:
            return row_arrays(self._model, read(source))
        except InvalidArgument as error:
            raise LoadError(f"{self._path}, {place}: {error}") from None


def name_values(model: ModelMetadata, record: Any) -> Mapping[str, Any]:
    """One example's JSON, by input."""
    if is_b64(record) and "b64" not in model.inputs:
        return dict.fromkeys(model.by_name(None), record)
    return model.by_name(record)


def read_values(model: ModelMetadata, values: Mapping[str, Any]) -> dict[str, Array]:
    row = {}
    for name, value in values.items():
        tensor = model.inputs[name]
        # Tables are exported with null for a missing value.
        if value is None and tensor.optional:
            continue
        try:
            is_string = tensor.datatype.name in ("bytes", "str")
            row[name] = from_json(_with_bytes(value) if is_string else value, tensor.datatype)
        except ValueError as error:
            raise InvalidArgument(f"Input {name!r} {error}.") from None
    return row


def _with_bytes(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_bytes, value))
    return from_b64(value["b64"]) if is_b64(value) else value
