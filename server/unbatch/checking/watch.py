"""Looks for leaks in the live batches of a model that has passed its check."""

import math
import random
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import partial
from typing import Protocol, TypeAlias

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import RawOutputs
from unbatch.checking.differences import answers_differ
from unbatch.checking.independence import Finding, IndependenceCheck, Verdict
from unbatch.checking.live_rows import MAX_SAMPLES, PickedRow, RecentRows, copies_within_limits
from unbatch.checking.rows import fingerprinted, single_rows, unified
from unbatch.checking.threads import bytes_in, in_thread_if_large
from unbatch.checking.trials import TrialFailed
from unbatch.models.request import Request
from unbatch.models.signature import Signature

SERVING_S_PER_WATCHING_S = 100

RunCheck: TypeAlias = Callable[[], Awaitable[Verdict]]


class WatchStats(Protocol):
    checking_s: float


class Watch:
    """Runs live rows again now and then, for a hundredth of the time that live batches have taken.

    The two ways to check start to copy what they need at once, and return a call that does the rest.
    A caller may change a large array while it is copied. That does no harm, as only copies are judged.
    """

    def __init__(self, signature: Signature, recent: RecentRows, stats: WatchStats) -> None:
        self.served_s = 0.0
        self.row_due_s = 0.0
        self.failure_due_s = 0.0
        self.is_checking_a_row = False
        self._signature = signature
        self._recent = recent
        self._stats = stats
        self._random = random.Random(0)

    def begin(self, passed: IndependenceCheck) -> None:
        """Sets when the first row is checked. If answers vary at all, that will cost about a whole check."""
        cost_s = passed.trials.spent_s if passed.saw_change else passed.trials.estimate_s(1)
        self.row_due_s = SERVING_S_PER_WATCHING_S * cost_s

    def check_a_row(self, check: IndependenceCheck, batch: Batch, outputs: RawOutputs) -> RunCheck:
        started_at = time.monotonic()
        batch, outputs = batch.any_one_batch(outputs)
        position = self._random.randrange(batch.rows)
        pick = partial(PickedRow.from_batch, batch, outputs, position, check.trials.settings)
        picking = in_thread_if_large(batch.nbytes + bytes_in([outputs]), pick)
        self._charge(time.monotonic() - started_at)
        self.is_checking_a_row = True
        return partial(self._run_picked_row, check, picking)

    def check_a_failure(self, check: IndependenceCheck, requests: Sequence[Request]) -> RunCheck:
        self.failure_due_s = math.inf  # until this one is done
        copy = partial(copies_within_limits, self._signature, requests)
        return partial(self._run_failed_batch, check, in_thread_if_large(_bytes_of(requests), copy))

    async def _run_picked_row(self, check: IndependenceCheck, picking: Awaitable[PickedRow]) -> Verdict:
        try:
            picked = await picking
            (alone,) = await check.trials.run([picked.row])
            compare = partial(answers_differ, self._signature, picked.answer, alone)
            if await in_thread_if_large(bytes_in([alone]), compare):
                return await self._judge(check, picked.requests, suspect_at=picked.position)
            self._recent.add(await self._fingerprinted_rows([picked.row]))
            return Verdict(Finding.INDEPENDENT, "A live row gets the same answer alone.")
        except TrialFailed as error:
            return Verdict(Finding.UNCHECKED, "A live row fails alone.", str(error))
        finally:
            self.is_checking_a_row = False
            self._charge(check.trials.spent_s)

    async def _run_failed_batch(self, check: IndependenceCheck, copying: Awaitable[list[Request]]) -> Verdict:
        try:
            return await self._judge(check, await copying, suspect_at=0)
        finally:
            self.failure_due_s = self.served_s + SERVING_S_PER_WATCHING_S * check.trials.spent_s
            self._charge(check.trials.spent_s)

    async def _judge(self, check: IndependenceCheck, requests: Sequence[Request], suspect_at: int) -> Verdict:
        """Runs a live batch again. Earlier rows join the samples if it has few of its own."""
        rows = await self._fingerprinted_rows(requests)
        batch, distinct = unified(rows, self._recent.like(requests[0]))
        self._recent.add([rows[suspect_at]])
        return await check.on_batch(batch, list(dict.fromkeys([batch[suspect_at], *distinct]))[:MAX_SAMPLES])

    async def _fingerprinted_rows(self, requests: Sequence[Request]) -> list[tuple[Hashable, Request]]:
        rows = single_rows(self._signature, *requests)
        return await in_thread_if_large(_bytes_of(requests), partial(fingerprinted, self._signature, rows))

    def _charge(self, spent_s: float) -> None:
        self._stats.checking_s += spent_s
        self.row_due_s = max(self.row_due_s, self.served_s) + SERVING_S_PER_WATCHING_S * spent_s


def _bytes_of(requests: Sequence[Request]) -> int:
    return sum(request.layout.nbytes for request in requests)
