"""Callers' rows, kept to be run again. All are copies, and there are never many."""

import random
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import Outputs, RawOutputs, unbatch
from unbatch.checking.rows import (
    MAX_BYTES,
    MAX_ROWS,
    RowsByFingerprint,
    copy_of,
    fingerprinted,
    row_of,
)
from unbatch.checking.trials import as_answer, numbered_batch
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature

MAX_SAMPLES = 8
_KEPT_ROWS = 32  # more than one check takes, as they may have several keys


def sample_copies(signature: Signature, request: Request, most: int) -> list[tuple[Hashable, Request]]:
    """A few of a request's rows, from all over it, each with its fingerprint."""
    rows = request.layout.rows
    count = min(rows, most, max(rows * MAX_BYTES // max(request.layout.nbytes, 1), 2))
    places = sorted(random.Random(rows).sample(range(rows), count))
    return fingerprinted(signature, (copy_of(row_of(signature, request, at)) for at in places))


class RecentRows:
    """The latest distinct rows."""

    def __init__(self) -> None:
        self._rows: RowsByFingerprint = {}

    def add(self, copies: Iterable[tuple[Hashable, Request]]) -> None:
        self._rows.update(copies)
        while len(self._rows) > 2 and (
            len(self._rows) > _KEPT_ROWS or sum(row.layout.nbytes for row in self._rows.values()) > MAX_BYTES
        ):
            del self._rows[next(iter(self._rows))]

    def like(self, request: Request) -> RowsByFingerprint:
        """The kept rows that may share a batch with the request, the newest first."""
        return {key: row for key, row in reversed(self._rows.items()) if row.layout.key == request.layout.key}

    def clear(self) -> None:
        self._rows.clear()


@dataclass(frozen=True)
class PickedRow:
    """One row of a live batch, with the answer that it got and the rows around it."""

    row: Request
    answer: Outputs
    requests: list[Request]  # the batch, in order. `row` is one of them.

    @property
    def position(self) -> int:
        """The place of `row` among all the rows of `requests`."""
        return sum(request.layout.rows for request in self.requests[: self.requests.index(self.row)])

    @classmethod
    def from_batch(
        cls, batch: Batch, outputs: RawOutputs, position: int, settings: ModelSettings
    ) -> "PickedRow":
        signature = batch.signature
        at, start = next((at, start) for at, (_, start, end) in enumerate(batch.index) if position < end)
        owner, offset = batch.requests[at], position - start
        before, after = list(batch.requests[:at]), list(batch.requests[at + 1 :])
        if offset:
            before.append(owner.piece(signature, 0, offset))
        if offset + 1 < owner.layout.rows:
            after.insert(0, owner.piece(signature, offset + 1, owner.layout.rows))
        row = copy_of(row_of(signature, owner, offset))

        piece = unbatch(numbered_batch(signature, [*before, row, *after], settings), outputs)[len(before)]
        kept_before = copies_within_limits(signature, before[::-1])[::-1]
        requests = [*kept_before, row, *copies_within_limits(signature, after)]
        return cls(row, as_answer(signature, row, piece), requests)


def copies_within_limits(signature: Signature, requests: Sequence[Request]) -> list[Request]:
    """The requests, or as many of their first rows as the check may copy."""
    nbytes = sum(request.layout.nbytes for request in requests)
    rows = list(accumulate((request.layout.rows for request in requests), initial=0))
    most = min(MAX_ROWS, max(rows[-1] * MAX_BYTES // max(nbytes, 1), 2))
    return [
        copy_of(request if start + request.layout.rows <= most else request.piece(signature, 0, most - start))
        for request, start in zip(requests, rows, strict=False)
        if start < most
    ]
