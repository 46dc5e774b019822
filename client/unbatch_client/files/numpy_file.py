""".npy and .npz files. Their arrays are mapped, and never held whole in memory."""

import mmap
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from unbatch_client.errors import InvalidArgument
from unbatch_client.files.source import Record, Source
from unbatch_client.metadata import ModelMetadata
from unbatch_client.wire.datatypes import Array

_UNNAMED = "arr_0"  # what np.savez calls an array that it is given no name for


class NumpyFile(Source):
    def __init__(self, path: Path, model: ModelMetadata, keep: Sequence[str], cleanup: ExitStack) -> None:
        self._model = model
        self._maps: list[mmap.mmap] = []
        try:
            saved = self._open(path, {*model.inputs, *keep, _UNNAMED}, cleanup)
        except OSError:
            raise
        except Exception as error:  # NumPy, zipfile and zlib each have several kinds for a corrupt file
            raise InvalidArgument(
                f"It doesn't hold plain NumPy arrays: {str(error).split('. ')[0].rstrip('.')}. "
                "For strings or rows of different lengths, use JSON Lines."
            ) from None
        if list(saved) == [_UNNAMED] and _UNNAMED not in model.inputs:
            saved = dict(model.by_name(saved[_UNNAMED]))
        self.skipped = set(saved).difference(model.inputs, keep)
        self._inputs = {name: self._rows_first(name, saved[name]) for name in model.inputs if name in saved}
        if not self._inputs:
            raise InvalidArgument(f"It has {list(saved)}, but the model's inputs are {model.inputs}.")
        if absent := [name for name in keep if name not in saved]:
            raise InvalidArgument(f"There is no array {absent[0]!r} to keep. It has {list(saved)}.")
        self._kept = {name: np.atleast_1d(saved[name]) for name in keep}

        arrays = self._kept | self._inputs
        row_counts = {name: len(array) for name, array in arrays.items()}
        if len(set(row_counts.values())) > 1:
            raise InvalidArgument(f"Its arrays hold different numbers of rows: {row_counts}.")
        self._row_count = max(row_counts.values())
        self._row_bytes = sum(array[:1].nbytes for array in arrays.values())
        self.records = zip(range(self._row_count))

    def arrays(self, records: Sequence[Record]) -> dict[str, Array]:
        return self._model.arrays(self._copy(self._inputs, records))

    def kept(self, records: Sequence[Record]) -> dict[str, list[Any]]:
        columns = self._copy(self._kept, records).items()
        return {name: _plain(column) for name, column in columns}

    def size_in_bytes(self, record: Record) -> int:
        return self._row_bytes

    def total_rows(self, rows_read: int) -> int:
        return self._row_count

    def _open(self, path: Path, wanted: set[str], cleanup: ExitStack) -> dict[str, Any]:
        """Arrays by name, with None for those that aren't wanted."""
        if path.suffix.lower() == ".npy":
            array = self._map(path)
            return {name: array[name] for name in array.dtype.names or ()} or {_UNNAMED: array}
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        with zipfile.ZipFile(path) as archive:
            saved: dict[str, Any] = {}
            for at, member in enumerate(archive.namelist()):
                saved[name := member.removesuffix(".npy")] = None
                if name in wanted:
                    with archive.open(member) as packed, (folder / str(at)).open("wb") as unpacked:
                        shutil.copyfileobj(packed, unpacked)
                    saved[name] = self._map(folder / str(at))
            return saved

    def _map(self, path: Path) -> Array:
        array = np.lib.format.open_memmap(path, "r")
        if isinstance(array.base, mmap.mmap):
            self._maps.append(array.base)
        return np.asarray(array)

    def _rows_first(self, name: str, array: Array) -> Array:
        tensor = self._model.inputs[name]
        is_column = tensor.row_dims == (1,) and array.ndim == 1
        if array.ndim <= len(tensor.row_dims) and not is_column:
            return array[np.newaxis]  # a single example
        return np.moveaxis(array, 0 if is_column else tensor.batch_axis or 0, 0)

    def _copy(self, arrays: dict[str, Array], records: Sequence[Record]) -> dict[str, Array]:
        rows = slice(records[0][0], records[-1][0] + 1) if records else slice(0)
        copies = {name: array[rows].copy() for name, array in arrays.items()}
        for mapped in self._maps:
            mapped.madvise(mmap.MADV_DONTNEED)  # or all that was read would count as this process's memory
        return copies


def _plain(column: Array) -> list[Any]:
    if column.dtype.kind == "S":
        column = np.strings.decode(column, errors="replace")
    plain: list[Any] = (column if column.dtype.kind in "biuf" else column.astype(str)).tolist()
    return plain
