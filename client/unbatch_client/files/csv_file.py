"""A table, as a spreadsheet or a program saves it."""

import itertools
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.files.source import Record
from unbatch_client.files.text import TextSource
from unbatch_client.metadata import ModelMetadata
from unbatch_client.wire.csv_table import CsvTable
from unbatch_client.wire.datatypes import Array


class CsvFile(TextSource):
    def __init__(
        self, path: Path, model: ModelMetadata, keep: Sequence[str], charset: str | None, cleanup: ExitStack
    ) -> None:
        super().__init__(path, charset, cleanup)
        self._table = CsvTable(self._lines, model.row_specs, model.optional_inputs, keep)
        self.records, self.skipped = self._table.records, set(self._table.skipped)
        if not self._table.names:
            number, cells = first = next(self.records)
            self.records = itertools.chain([first], self.records)
            if len(cells) > 1 and cells == list(map(str, range(len(cells)))):
                raise InvalidArgument(
                    f"Line {number} counts from 0, so it could be a row, or the header that pandas writes. "
                    "Give the table a header with names."
                )

    def arrays(self, records: Sequence[Record]) -> dict[str, Array]:
        for name, cells in self.kept(records).items():
            try:
                "".join(filter(None, cells)).encode()
            except UnicodeEncodeError:
                raise InvalidArgument(
                    f"Column {name!r} holds {brief(cells[0])}, which is not text."
                ) from None
        return self._table.arrays(records)

    def gaps(self, record: Record) -> Hashable:
        return self._table.gaps(record)

    def kept(self, records: Sequence[Record]) -> dict[str, list[Any]]:
        return {
            name: [cells[at] if at < len(cells) else None for _, cells in records]
            for name, at in self._table.kept.items()
        }

    def size_in_bytes(self, record: Record) -> int:
        return len(",".join(record[1]))
