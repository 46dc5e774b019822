"""What each format of input file provides."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from unbatch_client.wire.datatypes import Array

Record: TypeAlias = tuple[Any, ...]  # one row: its number or name, and then whatever its source needs


class Source(ABC):
    """Raises InvalidArgument for a file that is of no use with the model."""

    noun = "row"  # what a record's number counts
    records: Iterator[Record]
    skipped: set[str]  # ids and labels, which are shown in case one is a misspelt optional input

    @abstractmethod
    def arrays(self, records: Sequence[Record]) -> dict[str, Array]:
        """Each input, rows first. Raises InvalidArgument if a record is bad, or they can't be stacked."""

    def gaps(self, record: Record) -> Hashable:
        """The same for records that leave out the same optional inputs."""
        return None

    @abstractmethod
    def kept(self, records: Sequence[Record]) -> dict[str, list[Any]]:
        """The columns that are to be copied to the output."""

    @abstractmethod
    def size_in_bytes(self, record: Record) -> int:
        """Roughly."""

    @abstractmethod
    def total_rows(self, rows_read: int) -> int:
        """An estimate, until all are read."""
