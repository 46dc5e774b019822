"""What the text formats share.

An encoding is never guessed: a table has too few accents for that, and a wrong guess changes its text.
"""

import codecs
import io
import itertools
from contextlib import ExitStack
from pathlib import Path

from unbatch_client.errors import InvalidArgument
from unbatch_client.files.source import Source

_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # Excel's "Unicode Text"
_SNIFFED_BYTES = 4096
_BEFORE_TEXT = codecs.BOM_UTF8 + codecs.BOM_UTF16 + b"\0 \t\r\n"
_STRAY_BYTE = "\\udc"  # how one that isn't of the encoding appears in a message


class TextSource(Source):
    noun = "line"

    def __init__(self, path: Path, charset: str | None, cleanup: ExitStack) -> None:
        self._bytes = cleanup.enter_context(path.open("rb"))
        self._size_in_bytes = path.stat().st_size
        start = self._bytes.peek()[:16]
        if start.startswith(_UTF_16_MARKS):
            charset = "utf-16"
        elif b"\0" in start.partition(b"\n")[0] and not charset:
            raise InvalidArgument("It is not text. Save it as CSV or JSON Lines in UTF-8, uncompressed.")
        # A stray byte stays in its cell, and spoils only that row.
        text = io.TextIOWrapper(self._bytes, charset or "utf-8", "surrogateescape", newline="")
        self._lines = itertools.chain([text.readline().removeprefix("\ufeff")], cleanup.enter_context(text))

    def total_rows(self, rows_read: int) -> int:
        # A pipe has no size.
        return self._size_in_bytes and rows_read * self._size_in_bytes // self._bytes.tell()


def is_tab_delimited(path: Path) -> bool:
    """Excel saves such a table as .txt, which may also be JSON Lines."""
    if not path.is_file():  # a pipe can be read only once
        return False
    with path.open("rb") as file:
        start = file.read(_SNIFFED_BYTES)
    return b"\t" in start and not start.lstrip(_BEFORE_TEXT).startswith((b"{", b"["))


def with_charset_advice(error: InvalidArgument) -> str:
    advice = " Save the file as UTF-8, or give its --charset, such as cp1252."
    return str(error) + advice * (_STRAY_BYTE in str(error))
