"""Lines of CSV text as records of cells, in a way that lets a broken record cost no other."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeAlias

MAX_CELL_CHARS = 2**24
csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))  # the default is too low for a document

Record: TypeAlias = tuple[int, list[str]]  # its first line's number, and its cells: none if it is broken


def read_records(lines: Iterable[str], delimiter: str, *, skip_spaces: bool = False) -> Iterator[Record]:
    """Leaves out empty rows.

    A stray quote swallows the lines after it. So when a record can't be read, only its first line is
    given up, and the others are read again.
    """
    unread, number = iter(lines), 1
    taken: list[str] = []
    again: deque[str] = deque()

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(unread, ""):
            taken.append(line)
            yield line

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=skip_spaces, strict=True):
                # A lone pair of quotes is how a table of one column holds an empty text.
                if any(map(str.strip, cells)) or taken[0].rstrip() == '""':
                    yield number, cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            yield number, []
            number += 1
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def filled_width(cells: list[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)
