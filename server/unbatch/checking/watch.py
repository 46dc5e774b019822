"""Looks for leaks in the live batches of a model that has passed its check."""

import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol, TypeAlias

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import RawOutputs
from unbatch.checking.differences import answers_differ
from unbatch.checking.independence import Finding, IndependenceCheck, Verdict
from unbatch.checking.live_rows import MAX_SAMPLES, PickedRow, RecentRows, copies_within_limits
from unbatch.checking.rows import single_rows, unified
from unbatch.checking.trials import TrialFailed
from unbatch.models.request import Request
from unbatch.models.signature import Signature

_SERVING_S_PER_WATCHING_S = 100

RunCheck: TypeAlias = Callable[[], Awaitable[Verdict]]


class WatchStats(Protocol):
    checking_s: float


class Watch:
    """Its clock is the time that live batches have taken, of which it spends a hundredth.

    The two ways to check copy what they need at once, and return a call that does the rest.
    """

    def __init__(self, signature: Signature, recent: RecentRows, stats: WatchStats) -> None:
        self.served_s = 0.0
        self.row_due_s = 0.0
        self.failure_due_s = 0.0
        self._signature = signature
        self._recent = recent
        self._stats = stats
        self._random = random.Random(0)

    def begin(self, passed: IndependenceCheck) -> None:
        """Saves up for the first row. If answers vary at all, that will take about a whole check."""
        cost_s = passed.trials.spent_s if passed.saw_change else passed.trials.estimate_s(1)
        self.row_due_s = _SERVING_S_PER_WATCHING_S * cost_s

    def check_a_row(self, check: IndependenceCheck, batch: Batch, outputs: RawOutputs) -> RunCheck:
        started_at = time.monotonic()
        picked = PickedRow.from_batch(
            batch, outputs, self._random.randrange(batch.rows), check.trials.settings
        )
        self._charge(time.monotonic() - started_at)
        return partial(self._run_alone, check, picked)

    def check_a_failure(self, check: IndependenceCheck, requests: Sequence[Request]) -> RunCheck:
        self.failure_due_s = math.inf  # until this one is done
        return partial(self._run_failed_batch, check, copies_within_limits(self._signature, requests))

    async def _run_alone(self, check: IndependenceCheck, picked: PickedRow) -> Verdict:
        try:
            (alone,) = await check.trials.run([picked.row])
            if answers_differ(self._signature, picked.answer, alone):
                return await self._judge(check, picked.requests, suspects=[picked.row])
            return Verdict(Finding.INDEPENDENT, "A live row gets the same answer alone.")
        except TrialFailed as error:
            return Verdict(Finding.UNCHECKED, "A live row fails alone.", str(error))
        finally:
            self._recent.add(picked.row)
            self._charge(check.trials.spent_s)

    async def _run_failed_batch(self, check: IndependenceCheck, requests: Sequence[Request]) -> Verdict:
        try:
            return await self._judge(check, requests, suspects=[])
        finally:
            self.failure_due_s = self.served_s + _SERVING_S_PER_WATCHING_S * check.trials.spent_s
            self._charge(check.trials.spent_s)

    async def _judge(
        self, check: IndependenceCheck, requests: Sequence[Request], suspects: list[Request]
    ) -> Verdict:
        """Runs a live batch again. Earlier rows join the samples if it has few of its own."""
        own = [row for request in requests for row in single_rows(self._signature, request)]
        rows = unified(self._signature, [*suspects, *own, *self._recent.like(requests[0])])
        batch = rows[len(suspects) :][: len(own)]
        return await check.on_batch(batch, list(dict.fromkeys(rows))[:MAX_SAMPLES])

    def _charge(self, spent_s: float) -> None:
        self._stats.checking_s += spent_s
        self.row_due_s = max(self.row_due_s, self.served_s) + _SERVING_S_PER_WATCHING_S * spent_s
