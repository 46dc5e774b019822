"""What a passed check has left open, and which live batches must therefore be checked before they are sent.

A check vouches only for the parameter values that it tried, and for the outputs that varied with them.
So a batch is in doubt if it has other parameter values, or something new in an output that never varied.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import RawOutputs, unbatch
from unbatch.checking.constants import Constant
from unbatch.checking.independence import Finding, IndependenceCheck, Verdict
from unbatch.checking.live_rows import RecentRows
from unbatch.checking.rows import (
    MAX_BYTES,
    MAX_ROWS,
    Rows,
    RowsByFingerprint,
    count_parameter_choices,
    fingerprinted,
    single_rows,
    unified,
)
from unbatch.checking.sampling import ENOUGH_ROWS
from unbatch.checking.threads import bytes_in, in_thread_if_large, is_large
from unbatch.checking.trials import numbered_batch
from unbatch.checking.watch import SERVING_S_PER_WATCHING_S, Watch
from unbatch.models.request import Request
from unbatch.models.signature import Signature

# Callers choose the parameters, and an output such as the time of day is new again and again.
# So only the first few checks are free. Others take a hundredth of the time, and may save up a little.
_FREE_CHECKS_OF_PARAMETERS = 8
_FREE_FRUITLESS_CHECKS = 4  # for each set of parameter values
_MOST_SAVED_UP_S = 1
_MAX_PARAMETER_SETS = 128
_ROW_COST_BYTES = 2**14  # taking a row apart from its batch takes about as long as hashing this much


@dataclass(frozen=True)
class _Tried:
    """What is known of one set of parameter values."""

    constants: list[Constant]
    fruitless_checks: int = 0  # after which no fewer outputs were constant


class Doubts:
    def __init__(self, signature: Signature, recent: RecentRows, watch: Watch) -> None:
        self._signature = signature
        self._recent = recent
        self._watch = watch  # for its clock
        self._tried: dict[int, _Tried] = {}
        self._parameter_checks = 0
        self._due_s = -float(SERVING_S_PER_WATCHING_S * _MOST_SAVED_UP_S)

    @property
    def remain(self) -> bool:
        has_constants = any(tried.constants for tried in self._tried.values())
        return has_constants or len(self._tried) < count_parameter_choices(self._signature)

    @property
    def _is_full(self) -> bool:
        nbytes = sum(each.nbytes for tried in self._tried.values() for each in tried.constants)
        return len(self._tried) >= _MAX_PARAMETER_SETS or (len(self._tried) > 1 and nbytes > MAX_BYTES)

    def learn(self, passed: IndependenceCheck) -> None:
        for row, constants in passed.constants.items():
            key, tried = _parameters_key(row), _Tried(constants)
            if earlier := self._tried.get(key):
                names = {each.name for each in earlier.constants}
                left = [each for each in constants if each.name in names]
                tried = _Tried(left, earlier.fruitless_checks + (len(left) == len(names)))
            while key not in self._tried and self._is_full:
                self._tried.popitem()  # the latest, so that a flood can't push out the usual ones
            self._tried[key] = tried

    def may_concern(self, batch: Batch, outputs: RawOutputs) -> bool:
        """Whether a batch may need a check. Every batch asks, so large outputs are left for `concern`."""
        constants = self._constants_at_stake(batch)
        if constants and is_large(bytes_in([{each.name: outputs[each.name] for each in constants}])):
            return True
        return _is_new(constants, batch, outputs)

    async def concern(self, batch: Batch, outputs: RawOutputs) -> bool:
        is_new = partial(_is_new, self._constants_at_stake(batch), batch, outputs)
        return await in_thread_if_large(bytes_in([outputs]), is_new)

    async def check_batch(self, check: IndependenceCheck, batch: Batch, outputs: RawOutputs) -> Verdict:
        """Runs the batch again, and some of its rows in other arrangements, as it may be right by luck."""
        started_at, first = time.monotonic(), batch.requests[0]
        tried = self._tried.get(_parameters_key(first))
        self._parameter_checks += not tried
        choose = partial(self._choose_rows, check, batch, outputs, tried.constants if tried else [])
        nbytes = batch.nbytes + bytes_in([outputs]) + batch.rows * _ROW_COST_BYTES
        try:
            rows, samples = await in_thread_if_large(nbytes, partial(choose, self._recent.like(first)))
            verdict = await check.on_doubtful_batch(rows, samples)
            if verdict.finding is Finding.INDEPENDENT:
                self.learn(check)
            return verdict
        finally:
            earliest_s = self._watch.served_s - SERVING_S_PER_WATCHING_S * _MOST_SAVED_UP_S
            cost_s = time.monotonic() - started_at
            self._due_s = max(self._due_s, earliest_s) + SERVING_S_PER_WATCHING_S * cost_s

    def _constants_at_stake(self, batch: Batch) -> list[Constant] | None:
        """The constant outputs to look at: none if no check can be afforded, and None for new parameters."""
        tried, is_due = (
            self._tried.get(_parameters_key(batch.requests[0])),
            self._watch.served_s >= self._due_s,
        )
        if tried:
            return tried.constants if is_due or tried.fruitless_checks < _FREE_FRUITLESS_CHECKS else []
        return None if is_due or self._parameter_checks < _FREE_CHECKS_OF_PARAMETERS else []

    def _choose_rows(
        self,
        check: IndependenceCheck,
        batch: Batch,
        outputs: RawOutputs,
        constants: Sequence[Constant],
        recent: RowsByFingerprint,
    ) -> tuple[Rows, list[Request]]:
        """The batch as single rows, and samples: rows that showed something new, and rows that didn't."""
        signature = self._signature
        keyed = fingerprinted(signature, single_rows(signature, *batch.requests))
        rows, distinct = unified(keyed, recent)
        pieces = unbatch(numbered_batch(signature, rows, check.trials.settings), outputs)
        novel = [at for at, piece in pieces.items() if not all(c.fits(piece[c.name]) for c in constants)]
        novel_rows = dict.fromkeys(rows[at] for at in novel)
        usual_rows = [row for row in distinct if row not in novel_rows]
        samples = _first_distinct([*islice(novel_rows, ENOUGH_ROWS // 2), *usual_rows, *novel_rows])
        start = max(novel[0] + 1 - MAX_ROWS, 0) if novel else 0
        return rows[start : start + MAX_ROWS], samples


def _is_new(constants: Sequence[Constant] | None, batch: Batch, outputs: RawOutputs) -> bool:
    return constants is None or not all(each.fits_batch(batch, outputs) for each in constants)


def _first_distinct(rows: Iterable[Request]) -> list[Request]:
    return list(dict.fromkeys(rows))[:ENOUGH_ROWS]


def _parameters_key(request: Request) -> int:
    """A hash, as the values may be long."""
    return hash(repr(request.parameters))
