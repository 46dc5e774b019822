"""The quick way to read a tidy table: CSV with commas, or a data frame.

It gives each input's values, a row at a time. Like `packing`, it raises for anything unusual without saying
why, and `tables` then reads it.
"""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import GenericAlias
from typing import Any

import msgspec

from unbatch.api.protocols.codec import check_quick
from unbatch.api.protocols.packing import NotExact, value_type
from unbatch.models.mixed_request import row_specs
from unbatch.models.signature import Signature
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.csv_header import columns_by_name, columns_in_order
from unbatch_client.wire.csv_numbers import is_number

Columns = dict[str, list[Any]]  # None asks for an input's default
_Places = Mapping[str, list[int]]  # of each input's columns

_CELL_COST_BYTES, _NAME_COST_BYTES = 16, 64  # of JSON, which could be read in the same time
_BARE_NUMBERS = re.compile(r"[-+\d.,eE\r\n]+", re.ASCII)
_PARSERS: dict[type, Any] = {int: msgspec.json.Decoder(list[int]), float: msgspec.json.Decoder(list[float])}


class TableColumns:
    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        self._decoder = decoder
        self._signature = signature
        self._specs = row_specs(signature)
        self._required = [name for name in signature.inputs if name not in signature.defaults]
        self._kinds = {name: value_type(spec.datatype) for name, spec in self._specs.items()}
        self._places_under = lru_cache(maxsize=16)(self._find_places)

    def of_csv(self, text: str) -> Columns:
        check_quick(self._decoder, _CELL_COST_BYTES * sum(map(text.count, ",\r\n")))
        rows = list(filter(None, csv.reader(io.StringIO(text, newline=""), strict=True)))
        is_bare = _BARE_NUMBERS.fullmatch(text) and any(map(is_number, rows[0]))
        header = len(rows[0]) if is_bare else tuple(rows.pop(0))
        if not all(map(str.strip, map("".join, rows))):
            raise NotExact  # a row of empty cells is no row
        return self._by_input(header, rows, self._parse_cells)

    def of_frame(self, names: Sequence[str | int], rows: list[Any]) -> Columns:
        check_quick(self._decoder, _CELL_COST_BYTES * len(rows) * len(names))
        if str in map(type, names):
            return self._by_input(tuple(map(str, names)), rows, self._check_cells)
        # pandas numbers the columns that have no name. They are one input's values, or else an input each.
        header = len(names) if len(self._specs) == 1 else tuple(self._specs)
        return self._by_input(header, rows, self._check_cells)

    def _by_input(self, header: tuple[str, ...] | int, rows: list[Any], read: Any) -> Columns:
        cells = list(zip(*rows, strict=True))
        if len(cells) != (header if isinstance(header, int) else len(header)):
            raise NotExact
        return {
            name: read(name, cells[first])
            if not others
            else list(map(list, zip(*[read(name, cells[at]) for at in (first, *others)], strict=True)))
            for name, (first, *others) in self._places_under(header).items()
        }

    def _find_places(self, header: tuple[str, ...] | int) -> _Places:
        """A table without a header has only its width."""
        if any(spec.batch_axis or spec.datatype.is_json for spec in self._specs.values()):
            raise NotExact
        if isinstance(header, int):
            return columns_in_order(header, header, self._specs, self._required)
        check_quick(self._decoder, _NAME_COST_BYTES * len(header) * len(self._specs))
        if any(is_number(name) or name != name.strip() or name[:1] in "[{" for name in header):
            raise NotExact  # it may be no header at all
        return columns_by_name(header, self._specs, self._required, spare=())

    def _parse_cells(self, name: str, cells: Sequence[str]) -> list[Any]:
        has_gaps = name in self._signature.defaults and not all(map(str.strip, cells))
        filled = list(filter(str.strip, cells) if has_gaps else cells)
        if (kind := self._kinds[name]) is not str:
            count, filled = len(filled), _PARSERS[kind].decode(f"[{','.join(filled)}]")
            if len(filled) != count:
                raise NotExact
        if not has_gaps:
            return filled
        values = iter(filled)
        return [next(values) if cell.strip() else None for cell in cells]

    def _check_cells(self, name: str, cells: Sequence[Any]) -> list[Any]:
        checked: list[Any] = msgspec.convert(cells, GenericAlias(list, self._kinds[name] | None))
        return checked
