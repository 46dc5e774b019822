"""The batches in which sample rows are tried. The server could form any of them."""

import random
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeAlias

from unbatch.checking.rows import MAX_BYTES, MAX_ROWS, Rows
from unbatch.checking.trials import Trials
from unbatch.models.request import Request

Fits: TypeAlias = Callable[[Sequence[Request]], bool]

_LONGEST_BATCH_S = 2
_LONGEST_EXTRA_BATCH_S = 0.1


def small_batches(rows: Iterable[Request], fits: Fits) -> Iterator[tuple[str, Rows]]:
    """Batches of two rows or more, each with the name of its arrangement."""
    for group in _by_key(rows):
        by_shape = _grouped(group, lambda row: row.layout.extent)
        for alike in by_shape:
            yield from (("batched", batch) for batch in _packed(alike, fits))
        # One row is left out, so that the batch's size changes too.
        reordered = group[:0:-1] if len(group) > 2 else group[::-1]
        yield from (("reordered", batch) for batch in _packed(reordered, fits))
        if len(by_shape) > 1:
            yield from (("padded", batch) for batch in _behind_the_longest(group, fits))


def full_batch(rows: Iterable[Request], trials: Trials) -> Rows:
    """The rows over and over, as far as the settings and a few seconds allow."""
    group = max(_by_key(rows), key=len)
    most = min(MAX_ROWS, MAX_BYTES // max(max(row.layout.nbytes for row in group), 1))
    batch = _mixed(group, min(most, trials.settings.max_rows))

    def is_too_large(size: int) -> bool:
        return not trials.fits(batch[:size]) or trials.estimate_s(size) > _LONGEST_BATCH_S

    return batch[: bisect_left(range(1, len(batch) + 1), True, key=is_too_large)]


def broadcasting_sizes(full: Rows, trials: Trials) -> list[int]:
    """Sizes below the full one at which an array could broadcast along the wrong axis, and not raise."""
    specs = (*trials.signature.inputs.values(), *trials.signature.outputs.values())
    sizes = {2, *(size for spec in specs for row in set(full) for size in spec.row_shape(row.layout.sizes))}
    return [
        size
        for size in sorted(sizes)
        if 1 < size < len(full) and trials.estimate_s(size) < _LONGEST_EXTRA_BATCH_S
    ]


def _mixed(rows: list[Request], size: int) -> Rows:
    """A batch of the rows in random order. A regular one would hide an answer from a fixed distance away."""
    choose, batch = random.Random(0).choice, rows[:size]
    while len(batch) < size:
        batch.append(choose([row for row in rows if row is not batch[-1]] or rows))
    return tuple(batch)


def _by_key(rows: Iterable[Request]) -> list[list[Request]]:
    return _grouped(rows, lambda row: row.layout.key)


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
