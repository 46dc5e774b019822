"""Reads any input file in blocks of rows, in bounded memory."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from unbatch_client.errors import InvalidArgument, UnbatchError, brief
from unbatch_client.files.csv_file import CsvFile
from unbatch_client.files.folder import Folder, is_media_file
from unbatch_client.files.json_lines import JsonLines
from unbatch_client.files.numpy_file import NumpyFile
from unbatch_client.files.source import Record, Source
from unbatch_client.files.text import is_tab_delimited, with_charset_advice
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import fit_shapes
from unbatch_client.wire.bulk import convert_in_groups
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.shape_groups import Group

INPUT_FORMATS = "A CSV, JSON Lines, .npy or .npz file, or a folder of files such as images"
MAX_BLOCK_BYTES = 1 << 20
_ROWS_READ_AHEAD = 256


class UnreadableFile(UnbatchError):
    """The message starts with the file's path."""


@dataclass
class Block:
    """Consecutive rows. Each is in one group or has an error, by its position in the block."""

    places: list[object]  # each row's line, number or file name
    kept: dict[str, list[Any]]
    groups: list[Group] = field(default_factory=list)  # of rows that stack, with the rows first
    errors: dict[int, str] = field(default_factory=dict)


class InputFile:
    """Open it with `with` to read blocks. Or iterate over it for single rows, up to the first bad one."""

    _source: Source

    def __init__(
        self, path: Path, model: ModelMetadata, keep: Sequence[str] = (), *, charset: str | None = None
    ) -> None:
        self._path, self._model, self._keep, self._charset = path, model, keep, charset
        self._cleanup = contextlib.ExitStack()
        self._rows_read = 0

    def __enter__(self) -> Self:
        with self._explaining(), contextlib.ExitStack() as cleanup:
            self._source = self._open(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def __str__(self) -> str:
        skipped = sorted(self._source.skipped)
        return self._path.name + (f", ignoring {brief(skipped)}" if skipped else "")

    def __iter__(self) -> Iterator[dict[str, Array]]:
        with self:
            while block := self.read(_ROWS_READ_AHEAD):
                rows = {
                    position: {name: array[at, ...] for name, array in arrays.items()}
                    for positions, arrays in block.groups
                    for at, position in enumerate(positions)
                }
                for position in range(len(block.places)):
                    if position in block.errors:
                        raise UnreadableFile(f"{self._path}, {self.describe_error(block, position)}")
                    yield rows[position]

    @property
    def total_rows(self) -> int:
        """An estimate, until all are read."""
        return self._source.total_rows(self._rows_read)

    @property
    def kept_names(self) -> list[str]:
        return list(self._source.kept([]))

    def describe_error(self, block: Block, position: int) -> str:
        return f"{self._source.noun} {block.places[position]}: {block.errors[position]}"

    def skip(self, row_count: int) -> None:
        with self._explaining():
            self._rows_read += sum(1 for _ in itertools.islice(self._source.records, row_count))

    def read(self, max_rows: int) -> Block | None:
        records, size_in_bytes = [], 0
        with self._explaining():
            for record in itertools.islice(self._source.records, max_rows):
                records.append(record)
                size_in_bytes += self._source.size_in_bytes(record)
                if size_in_bytes >= MAX_BLOCK_BYTES:
                    break
        if not records:
            return None
        self._rows_read += len(records)
        block = Block([record[0] for record in records], self._source.kept(records))

        def on_error(position: int, error: InvalidArgument) -> None:
            block.errors[position] = with_charset_advice(error)

        alike: dict[object, list[Group]] = {}
        for group in convert_in_groups(records, self._convert, self._source.gaps, on_error):
            shapes = tuple((name, array.shape[1:]) for name, array in group.arrays.items())
            alike.setdefault(shapes, []).append(group)
        block.groups = list(map(_joined, alike.values()))
        return block

    def _open(self, cleanup: contextlib.ExitStack) -> Source:
        self._path.stat()  # so that a missing file is called that, whatever its name
        if self._path.is_dir() or is_media_file(self._path):
            return Folder(self._path, self._model, self._keep)
        suffix = self._path.suffix.lower()
        if suffix in (".csv", ".tsv", ".tab") or (suffix == ".txt" and is_tab_delimited(self._path)):
            return CsvFile(self._path, self._model, self._keep, self._charset, cleanup)
        if suffix in (".jsonl", ".ndjson", ".json", ".txt", ""):
            return JsonLines(self._path, self._model, self._keep, self._charset, cleanup)
        if suffix in (".npy", ".npz"):
            return NumpyFile(self._path, self._model, self._keep, cleanup)
        raise InvalidArgument(
            "It is not a .csv, .tsv, .jsonl, .npy or .npz file, an image or a folder. "
            "Save a workbook as CSV, and unpack an archive."
        )

    def _convert(self, records: list[Record]) -> dict[str, Array]:
        return fit_shapes(self._model, self._source.arrays(records), has_rows=True)

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UnreadableFile(f"Can't read {self._path}: {error.strerror or error}.") from None
        except UnicodeError as error:
            raise UnreadableFile(f"{self._path} is damaged: {error}. Save it again as UTF-8.") from None
        except InvalidArgument as error:
            raise UnreadableFile(f"{self._path}: {with_charset_advice(error)}") from None


def _joined(groups: list[Group]) -> Group:
    arrays = {name: np.concatenate([group.arrays[name] for group in groups]) for name in groups[0].arrays}
    return Group([position for group in groups for position in group.positions], arrays)
