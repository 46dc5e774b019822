"""Numbers as spreadsheets write them: with a decimal point or comma, and perhaps grouped in thousands.

Most spellings have one meaning. "1,234" and "1.234" have two, so the table's other numbers decide.
A ValueError here continues a sentence that the caller starts with the input's name.
"""

import contextlib
import math
import re
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
from msgspec.json import Decoder

from unbatch_client.errors import brief
from unbatch_client.wire.datatypes import Array, Datatype
from unbatch_client.wire.values import convert

_WORDS = {"true": True, "false": False}
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)")
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+)([{mark}]\d*)?(e[-+]?\d{{1,3}})?"
    )
    for mark, other in (".,", ",.")
}
_parse_floats, _parse_integers = Decoder(list[float]).decode, Decoder(list[int]).decode
_COMMAS_AS_JSON = str.maketrans(",.\0", ".?,")  # a point is then a thousands separator, which JSON lacks


class NumberReader:
    def __init__(self, samples: Iterable[str], likely_mark: str) -> None:
        """`likely_mark` is the decimal mark to assume if the `samples` don't show one."""
        shown: set[str] = set()
        for cell in samples:
            if ("." in cell or "," in cell) and len(marks := _possible_marks(_tidy(cell))) == 1:
                shown.update(marks)
        self._is_sure = len(shown) == 1
        self._mark = shown.pop() if self._is_sure else likely_mark

    def read(self, cells: list[str], datatype: Datatype) -> Array:
        """A JSON parser reads the usual spelling many times more quickly, and is tried first."""
        text = ",".join(cells) if self._mark == "." else "\0".join(cells).translate(_COMMAS_AS_JSON)
        with contextlib.suppress(ValueError, OverflowError):
            numbers = (_parse_floats if datatype.is_float else _parse_integers)(f"[{text}]")
            if len(numbers) == len(cells):
                return convert(np.array(numbers, np.float64 if datatype.is_float else np.int64), datatype)
        values = {cell: self._read_any(cell, datatype) for cell in dict.fromkeys(cells)}
        return convert([values[cell] for cell in cells], datatype)

    def _read_any(self, cell: str, datatype: Datatype) -> float:
        text = _tidy(cell)
        if text in _WORDS and datatype.name == "bool":
            return _WORDS[text]
        if _NOT_FINITE.fullmatch(text):
            return float(text)
        if not text:
            raise ValueError("has an empty cell" + datatype.is_float * ". For a missing number, write NaN")
        marks = _possible_marks(text)
        if not marks:
            raise ValueError(f"holds {brief(cell)}, which is not a number")
        mark = marks[0] if len(marks) == 1 else self._mark
        if len(marks) > 1 and not self._is_sure and {".": ",", ",": "."}[mark] in text:
            raise ValueError(
                f"holds {brief(cell)}, which could be thousands or a decimal. "
                "Save the numbers without a thousands separator"
            )
        number = Decimal(re.sub(rf"[^-+e\d{mark}]", "", text).replace(mark, "."))
        if math.isinf(number):
            raise ValueError(f"holds {brief(cell)}, which doesn't fit {datatype.name}")
        # A float would round a large integer.
        return int(number) if not datatype.is_float and number == int(number) else float(number)


def is_number(cell: str) -> bool:
    text = _tidy(cell)
    return bool(text in _WORDS or _NOT_FINITE.fullmatch(text) or _possible_marks(text))


def _tidy(cell: str) -> str:
    return cell.strip().lower().replace("\N{MINUS SIGN}", "-")


def _possible_marks(text: str) -> list[str]:
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text)]
