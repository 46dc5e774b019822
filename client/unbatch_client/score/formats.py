"""Scored rows as JSON Lines, or as CSV for a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from unbatch_client.files.reader import Block
from unbatch_client.metadata import ModelMetadata
from unbatch_client.score.values import Columns, json_texts, to_json, written_outputs

ERROR = "error"
MAX_COLUMNS_OF_AN_OUTPUT = 1000

# A spreadsheet would run these as formulas, or turn them into numbers, dates and booleans.
_CHANGED_BY_SPREADSHEETS = re.compile(
    r"""\s*[-+=@'\uff0b\uff0d\uff1d\uff20] | [\t\r\n] | (true|false)$
    | (?=.*\d) ([-+\d\s.,:/%()$€£e] | [ap]m
               | (jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6})++$""",
    re.IGNORECASE | re.VERBOSE,
)
_SHOWN_AS_WRITTEN = re.compile(r"0|-?[1-9][0-9]{0,10}|(?=.{,11}$)-?(0|[1-9][0-9]*)\.[0-9]*[1-9]")


class JsonLinesFormat:
    header = b""

    def __init__(self, model: ModelMetadata, kept: Sequence[str]) -> None:
        self._outputs = written_outputs(model)
        # A file's true labels often have the name of the model's output.
        self._kept_names = [f"input.{name}" if name in (ERROR, *self._outputs) else name for name in kept]

    def lines(self, block: Block, outputs: Columns, errors: Mapping[int, str]) -> bytes:
        kept = list(map(json_texts, block.kept.values()))
        template = _template([*self._kept_names, *map(_output_name, outputs)])
        lines = [template % row for row in zip(*kept, *outputs.values(), strict=True)]
        lines = lines or [template] * len(block.places)
        template = _template([*self._kept_names, ERROR])
        for at, error in zip(errors, json_texts(list(errors.values())), strict=True):
            lines[at] = template % (*(column[at] for column in kept), error)
        return b"".join(lines)


class CsvFormat(JsonLinesFormat):
    """A vector of a fixed size gets a column for each value. Any other tensor is JSON in one cell."""

    def __init__(self, model: ModelMetadata, kept: Sequence[str]) -> None:
        super().__init__(model, kept)
        self._widths = {name: _width(model.outputs[name].row_dims) for name in self._outputs}
        names = list(self._kept_names)
        for name, width in self._widths.items():
            names += [f"{name}_{at}" for at in range(width)] if width > 1 else [_output_name(name)]
        # Without the byte-order mark, Excel doesn't read it as UTF-8.
        self.header = "\ufeff".encode() + _csv_lines([_cells([*names, ERROR])])

    def lines(self, block: Block, outputs: Columns, errors: Mapping[int, str]) -> bytes:
        row_count = len(block.places)
        columns: list[Sequence[Any]] = list(block.kept.values())
        for name, width in self._widths.items():
            column = json.loads(b"[%b]" % b",".join(outputs.get(name, []))) or [None] * row_count
            columns += zip(*(row or [None] * width for row in column), strict=True) if width else [column]
        columns.append(list(map(errors.get, range(row_count))))
        return _csv_lines(zip(*map(_cells, columns), strict=True))


def _template(names: list[str]) -> bytes:
    return b"{%b}\n" % b",".join(name.replace(b"%", b"%%") + b":%b" for name in json_texts(names))


def _output_name(name: str) -> str:
    return f"output.{name}" if name == ERROR else name


def _width(dims: tuple[int | str, ...]) -> int:
    """An output's columns, or 0 if it is one cell."""
    size = dims[0] if len(dims) == 1 else 0
    return size if isinstance(size, int) and size <= MAX_COLUMNS_OF_AN_OUTPUT else 0


def _cells(values: Sequence[Any]) -> Sequence[Any]:
    if set(map(type, values)) <= {int, float, bool, type(None)}:
        return values
    return [_cell(value) for value in values]


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return to_json(value) if isinstance(value, list | dict) else value
    is_at_risk = not _SHOWN_AS_WRITTEN.fullmatch(value) and _CHANGED_BY_SPREADSHEETS.match(value)
    return f"'{value}" if is_at_risk else value


def _csv_lines(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")
