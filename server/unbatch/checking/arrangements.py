"""The batches in which sample rows are tried."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeAlias

from unbatch.models.request import Request

Rows: TypeAlias = tuple[Request, ...]
Fits: TypeAlias = Callable[[Sequence[Request]], bool]


def arrange(rows: Iterable[Request], fits: Fits) -> Iterator[tuple[str, Rows]]:
    """Batches of two rows or more that the server could form, each with the name of its arrangement."""
    for group in _grouped(rows, lambda row: row.layout.key):
        by_shape = _grouped(group, lambda row: row.layout.extent)
        for alike in by_shape:
            yield from (("batched", batch) for batch in _packed(alike, fits))
        # One row is left out, so that the batch's size changes too.
        reordered = group[:0:-1] if len(group) > 2 else group[::-1]
        yield from (("reordered", batch) for batch in _packed(reordered, fits))
        if len(by_shape) > 1:
            yield from (("padded", batch) for batch in _behind_the_longest(group, fits))


def _grouped(rows: Iterable[Request], key: Callable[[Request], Hashable]) -> list[list[Request]]:
    groups: dict[Hashable, list[Request]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return list(groups.values())


def _behind_the_longest(rows: list[Request], fits: Fits) -> list[Rows]:
    longest, *others = sorted(rows, key=lambda row: -row.layout.length)
    batches = _packed(others, fits, leader=(longest,))
    return batches if batches or not others else _behind_the_longest(others, fits)


def _packed(rows: list[Request], fits: Fits, leader: Rows = ()) -> list[Rows]:
    batches = [leader]
    for row in rows:
        if fits((*batches[-1], row)):
            batches[-1] += (row,)
        elif fits((*leader, row)):
            batches.append((*leader, row))
    return [batch for batch in batches if len(batch) > 1]
