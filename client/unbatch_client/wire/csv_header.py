"""Finds a table's delimiter and header, and which columns hold each of a model's inputs.

The header is the row that names the most inputs, so a title may stand above it. If no row names one,
the first full row is a header unless it holds a number.
"""

import math
import re
import statistics
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.csv_numbers import is_number
from unbatch_client.wire.csv_records import filled_width, read_records
from unbatch_client.wire.shape_groups import RowSpec

# The comma is last, since tables with the other delimiters often hold decimal commas.
_DELIMITERS = "\t;|,"
# In a table of one column, a comma or a semicolon is part of the cell.
_NO_DELIMITER = "\x1f"
_NUMBERED = re.compile(r"(.{0,200}?[^.\[\d])[.\[]?(\d{1,9})\]?")


class Header(NamedTuple):
    delimiter: str
    line: int  # 0 if the table has no header
    names: list[str]


def find_header(lines: Sequence[str], specs: Mapping[str, RowSpec]) -> Header:
    """`lines` are the first of the table."""
    text = "".join(lines)
    candidates = []
    unnamed = Header(_NO_DELIMITER, 0, [])
    for delimiter in [*(each for each in _DELIMITERS if each in text), _NO_DELIMITER]:
        rows = [Header(delimiter, *record) for record in read_records(lines, delimiter) if record[1]]
        usual_width = statistics.mode([filled_width(row.names) for row in rows[::-1]] or [0])
        is_split = statistics.mode([len(row.names) for row in rows[::-1]] or [0]) > 1
        if rows and not unnamed.names and (is_split or delimiter == _NO_DELIMITER):
            unnamed = next(row for row in rows if filled_width(row.names) >= usual_width)
        for row in rows:
            if count := _count_named(row.names, specs):
                # A title may have an input's name too, but it doesn't fill the table's width.
                is_full = filled_width(row.names) >= usual_width > 1 or delimiter.join(row.names) in specs
                if count == len(specs) > 1 and is_full:
                    return row  # no other can do better
                candidates.append(((count, is_full, -row.line), row))
    if candidates:
        _, header = max(candidates, key=lambda candidate: candidate[0])
        return header if len(header.names) > 1 else header._replace(delimiter=_NO_DELIMITER)
    if any(is_number(cell) or cell.startswith(("[", "{")) for cell in unnamed.names):
        return Header(unnamed.delimiter, 0, [])
    return unnamed


def find_column(names: Sequence[str], wanted: str, others: Collection[str] = ()) -> int | None:
    """Letter case, spaces, hyphens and underscores don't count, unless they tell two names apart."""
    found = [at for at, name in enumerate(names) if name == wanted] or [
        at for at, name in enumerate(names) if _fold(name) == _fold(wanted) and name not in others
    ]
    if len(found) > 1:
        raise InvalidArgument(f"Columns {found[0] + 1} and {found[1] + 1} are both {wanted!r}. Rename one.")
    return found[0] if found else None


def columns_by_name(
    names: Sequence[str], specs: Mapping[str, RowSpec], required: Sequence[str], spare: Collection[int]
) -> dict[str, list[int]]:
    """The only required input, if it is numbers and has no column, takes all that no other input has.

    If those are too many, it takes a numbered series of the right length, or does without the `spare` ones.
    """
    columns, series = {}, _series(names, specs)
    for name, spec in specs.items():
        if (at := find_column(names, name, specs)) is not None:
            columns[name] = [at]
        elif spec.dims and _fold(name) in series:
            columns[name] = series.pop(_fold(name))
    missing = [name for name in required if name not in columns]
    if missing and len(required) == 1 and not specs[missing[0]].datatype.is_string:
        rest = [at for at, name in enumerate(names) if name.strip() and [at] not in columns.values()]
        size = row_size(specs[missing[0]])
        if size and size > 1 and len(fitting := [each for each in series.values() if len(each) == size]) == 1:
            (rest,) = fitting
        elif size not in (1, len(rest)):
            rest = [at for at in rest if at not in spare]
        if rest and size in (None, len(rest)):
            return columns | {missing[0]: rest}
        if size and size > 1:
            raise InvalidArgument(
                f"Input {missing[0]!r} takes {size} columns, but the table has {len(rest)}: {brief(names)}. "
                f"Remove the others, or name its own {missing[0]}_0, {missing[0]}_1 and so on."
            )
    if missing or not columns:
        raise InvalidArgument(
            f"No column is named {(missing or list(specs))[0]!r}. The header is {brief(names)}, "
            f"and the model's inputs are {list(specs)}."
        )
    return columns


def columns_in_order(
    width: int, filled: int, specs: Mapping[str, RowSpec], required: Sequence[str]
) -> dict[str, list[int]]:
    """For a table with no header. Of its `width` columns, all that are `filled` must be used."""
    columns, start = {}, 0
    for name, spec in specs.items():
        stop = start + (row_size(spec) or max(1, filled - start))
        if stop <= width:
            columns[name] = list(range(start, stop))
        start = stop
    if not columns or filled > max(map(max, columns.values())) + 1 or set(required) - set(columns):
        raise InvalidArgument(
            f"The table has no header and {filled} columns, but the inputs {list(specs)} take {start}. "
            "Add a header that names them."
        )
    return columns


def row_size(spec: RowSpec) -> int | None:
    """The values in one row, or None if that varies."""
    sizes = [dim for dim in spec.dims if isinstance(dim, int)]
    return math.prod(sizes) if len(sizes) == len(spec.dims) else None


def _count_named(cells: Sequence[str], specs: Mapping[str, RowSpec]) -> int:
    words = [cell for cell in cells if cell.strip("-.,0123456789 ")]  # numbers are many, and are no names
    folded, series = set(map(_fold, words)), _series(words, specs)
    return sum(
        _fold(name) in folded or bool(spec.dims and _fold(name) in series) for name, spec in specs.items()
    )


def _series(names: Sequence[str], inputs: Collection[str]) -> dict[str, list[int]]:
    """The columns named as in x_0, x1, x.2 or x[3], by that stem, and in the order of their numbers."""
    matches = {at: _NUMBERED.fullmatch(_fold(name)) for at, name in enumerate(names) if name not in inputs}
    series: dict[str, list[int]] = {}
    for stem, _, at in sorted((match[1], int(match[2]), at) for at, match in matches.items() if match):
        series.setdefault(stem, []).append(at)
    return {stem: columns for stem, columns in series.items() if len(columns) > 1}


def _fold(name: str) -> str:
    return re.sub(r'[-_"\s]', "", unicodedata.normalize("NFKC", name).casefold())
