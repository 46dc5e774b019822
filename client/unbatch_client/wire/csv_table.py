"""CSV text as a model's inputs. The server reads bodies with it, and the commands read files."""

import io
import itertools
import operator
import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NoReturn

from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.bulk import convert_in_groups
from unbatch_client.wire.csv_header import (
    columns_by_name,
    columns_in_order,
    find_column,
    find_header,
    row_size,
)
from unbatch_client.wire.csv_numbers import NumberReader, is_number
from unbatch_client.wire.csv_records import Record, filled_width, read_records
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_rows import json_rows, parse_value
from unbatch_client.wire.shape_groups import Group, RowSpec
from unbatch_client.wire.values import convert, from_json

_HEADER_LINES = 30  # among which the header is looked for
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 1000  # that may show the decimal mark


class CsvTable:
    """Reads the start of `lines` at once, and the rest as `records` is read.

    `keep` names columns that the caller wants for itself. `kept` says where they are.
    """

    def __init__(
        self,
        lines: Iterable[str],
        specs: Mapping[str, RowSpec],
        optional: Collection[str],
        keep: Sequence[str] = (),
    ) -> None:
        self._specs, self._optional = specs, optional
        lines = iter(lines)
        start = list(itertools.islice(lines, _HEADER_LINES))
        delimiter, header_line, self.names = find_header(start, specs)
        records = read_records(
            itertools.chain(start, lines),
            delimiter,
            skip_spaces=len(self.names) > 1 and all(name[:1] in " " for name in self.names[1:]),
        )
        records = itertools.dropwhile(lambda record: record[0] <= header_line, records)
        first = list(itertools.islice(records, _SAMPLE_ROWS))
        self.records = itertools.chain(first, records)
        if not (first or self.names):
            raise InvalidArgument("The table is empty.")

        self.kept = {name: self._find_kept(name) for name in keep}
        required = [name for name in specs if name not in optional]
        if self.names:
            self._width = filled_width(self.names)
            spare = {*self.kept.values(), *_text_columns(first, self._width)}
            self._columns = columns_by_name(self.names, specs, required, spare)
        else:
            width = statistics.mode(len(cells) for _, cells in first)
            filled = statistics.mode(filled_width(cells) for _, cells in first)
            self._columns = columns_in_order(width, filled, specs, required)
            self._width = max(max(columns) + 1 for columns in self._columns.values())
        self._optional_columns = [each[0] for name, each in self._columns.items() if name in optional]
        self._numbers = NumberReader(self._sample_numbers(first), "," if delimiter == ";" else ".")

    @property
    def skipped(self) -> list[str]:
        used = {*itertools.chain(*self._columns.values()), *self.kept.values()}
        return [name for at, name in enumerate(self.names) if name.strip() and at not in used]

    def arrays(self, records: Sequence[Record]) -> dict[str, Array]:
        """Each input, rows first. An optional one is left out if all its cells are empty.

        Raises InvalidArgument if a record is bad, or if the records can't be stacked.
        """
        rows = [cells for _, cells in records]
        if set(map(len, rows)) != {self._width}:
            for cells in rows:
                self._check_width(cells)
        arrays = {}
        for name, columns in self._columns.items():
            picked = map(operator.itemgetter(*columns), rows)
            cells = list(itertools.chain.from_iterable(picked) if len(columns) > 1 else picked)
            try:
                if name in self._optional and not all(map(str.strip, cells)):
                    if not "".join(cells).strip():
                        continue
                    if len(rows) > 1:
                        raise ValueError("is empty in only some rows")
                arrays[name] = self._read(cells, len(rows), self._specs[name])
            except ValueError as error:
                raise InvalidArgument(f"Input {name!r} {error}.") from None
        return arrays

    def gaps(self, record: Record) -> tuple[bool, ...]:
        """Whether each optional input is left out, going by its first cell."""
        cells = record[1]
        return tuple([at < len(cells) and not cells[at].strip() for at in self._optional_columns])

    def _find_kept(self, name: str) -> int:
        if (at := find_column(self.names, name)) is None:
            raise InvalidArgument(f"There is no column {name!r} to keep. The header is {brief(self.names)}.")
        return at

    def _sample_numbers(self, records: Sequence[Record]) -> Iterable[str]:
        numeric = [each for name, each in self._columns.items() if not self._specs[name].datatype.is_string]
        rows = (cells for _, cells in records if len(cells) >= self._width)
        return itertools.islice((row[at] for row in rows for each in numeric for at in each), _SAMPLE_CELLS)

    def _check_width(self, cells: list[str]) -> None:
        if not cells:
            raise InvalidArgument(
                'Its quotes don\'t pair up. Put a cell that holds " in quotes, and write that as "".'
            )
        if not filled_width(cells) <= self._width <= len(cells):
            raise InvalidArgument(f"It has {len(cells)} cells, but the table has {self._width} columns.")

    def _read(self, cells: list[str], row_count: int, spec: RowSpec) -> Array:
        datatype, size = spec.datatype, row_size(spec)
        if datatype.is_json:
            return json_rows([parse_value(cell.encode(errors="replace")) for cell in cells])
        if len(cells) == row_count and size != 1 and any(cell.lstrip().startswith("[") for cell in cells):
            return from_json([parse_value(cell.encode(errors="replace")) for cell in cells], datatype)
        flat = convert(cells, datatype) if datatype.is_string else self._numbers.read(cells, datatype)
        try:
            return flat.reshape(row_count, *(dim if isinstance(dim, int) else -1 for dim in spec.dims))
        except ValueError:
            raise ValueError(
                f"has {len(cells) // row_count} of the table's columns, but one row is {list(spec.dims)}. "
                "Give it a column for each value, or one column of JSON lists"
            ) from None


def _text_columns(records: Sequence[Record], width: int) -> list[int]:
    """Those whose first cells hold no number."""
    rows = [cells for _, cells in records[:_HEADER_LINES] if len(cells) >= width]
    return [at for at in range(width) if rows and not any(is_number(cells[at]) for cells in rows)]


def read_csv(text: str, specs: Mapping[str, RowSpec], optional: Collection[str]) -> list[Group]:
    """The table's rows, in as few groups as can be stacked. Each input has its rows first."""
    table = CsvTable(io.StringIO(text.removeprefix("\ufeff"), newline=""), specs, optional)
    records = list(table.records)
    if not records:
        raise InvalidArgument(f"The table has only a header: {brief(table.names)}.")

    def refuse(position: int, error: InvalidArgument) -> NoReturn:
        raise InvalidArgument(f"Line {records[position][0]}: {error}") from None

    return list(convert_in_groups(records, table.arrays, table.gaps, refuse))
