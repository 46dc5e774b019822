"""One line of the table."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from benchmarks.harness.trials import Turn

OURS = "Unbatch"

Turns = dict[str, Turn]  # ours, and each rival's


@dataclass(frozen=True)
class Case:
    title: str
    start: Callable[[], AbstractContextManager[Turns]]  # gets everyone ready, and checks their answers
    unit: str = "requests"


def callers_for(rows: int, file_bytes: int = 0) -> int:
    """Large requests come from a few callers, and small ones from many."""
    return 8 if rows > 100 or file_bytes > 2**20 else 64
