"""Decides, for as long as a model is served, whether different requests may share its batches.

A model starts unproven, and unbatched. It is checked on made-up rows at start-up and, if they don't
settle it, on its first real rows. Once shown independent it is batched, and watched. A live batch that
the check can't vouch for is checked in its turn before its callers are answered. A model found
dependent stays so until it is reloaded.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeAlias

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import RawOutputs
from unbatch.checking.doubts import Doubts
from unbatch.checking.independence import Finding, IndependenceCheck, Verdict
from unbatch.checking.live_rows import MAX_SAMPLES, RecentRows, sample_copies
from unbatch.checking.probation import PLENTY_OF_ROWS, Probation
from unbatch.checking.start_up import StartUpLoan, may_remember_samples, run_example
from unbatch.checking.threads import in_thread_if_large
from unbatch.checking.trials import Trials
from unbatch.checking.watch import RunCheck, Watch, WatchStats
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.hang_limit import HangLimit
from unbatch.workers.pool import WorkerPool, WorkerSpent
from unbatch.workers.process import WorkerProcess

log = logging.getLogger("unbatch")

Copies: TypeAlias = Awaitable[list[tuple[Hashable, Request]]]

_MOST_REQUESTS_IN_LINE = 8  # to have their rows kept, while a check is under way
_ROWS_TO_EXAMINE = 4 * PLENTY_OF_ROWS  # as some may be equal
_UNPROVEN = "It has not yet been shown to keep rows apart."
_CURE = "Give it an example of four different rows, on which every output varies."


class Guard:
    """One model's verdict. The dispatcher reads it and reports each batch, so neither may be slow."""

    def __init__(
        self, signature: Signature, settings: ModelSettings, workers: WorkerPool, stats: WatchStats
    ) -> None:
        is_on = settings.check_independence and settings.max_rows > 1 and not signature.per_row
        self.allows_sharing = not is_on  # and with it splitting, filler and padding
        self.is_dependent = False  # as opposed to not yet shown to be independent
        self.unbatched_reason = _unproven_reason(settings) if is_on else None
        self.has_doubts = False  # whether to ask `doubts` about each batch
        self._signature = signature
        self._settings = settings
        self._workers = workers
        self._needs_made_up_rows = is_on
        # Turning off isolate_failures is how an owner says that a caller's row must run only once.
        self._checks_live_rows = is_on and settings.isolate_failures
        self._created_at = time.monotonic()
        self.is_random = False
        self._recent = RecentRows()
        self._probation = Probation(self._recent)
        self._watch = Watch(signature, self._recent, stats)
        self._doubts = Doubts(signature, self._recent, self._watch)
        self._hang_limit = HangLimit(settings.max_compute_micros)
        self._tasks: set[asyncio.Task[None]] = set()
        self._one_at_a_time = asyncio.Lock()

    async def warm_up(self, worker: WorkerProcess) -> None:
        """Every worker runs the example. The first is also tried on made-up rows."""
        load_s = time.monotonic() - self._created_at
        example_s = await run_example(worker, self._signature, self._settings)
        if not self._needs_made_up_rows:
            return
        self._needs_made_up_rows = False
        loan = StartUpLoan(
            worker, self._workers.borrow, self._signature, self._settings, load_s=load_s, example_s=example_s
        )
        check = IndependenceCheck(loan.trials)
        task = self._start(partial(self._check_made_up_rows, check), then=loan.ended.set)
        await loan.ended.wait()
        if not worker.is_alive or may_remember_samples(check):
            task.cancel()  # if it is not done, real rows will have to settle it
            raise WorkerSpent

    def doubts(self, batch: Batch, outputs: RawOutputs) -> bool:
        """Whether a live batch must be checked before its callers are answered."""
        # If the outputs can't even be compared, the check will fail in the same way, and say so.
        with suppress(Exception):
            return batch.rows > 1 and self._doubts.may_concern(batch, outputs)
        return True

    def hold_back(self, batch: Batch, outputs: RawOutputs, then: Callable[[], None]) -> None:
        """Checks a batch that it doubts. Its callers must wait until `then` is called."""
        self._start(partial(self._check_held_batch, batch, outputs), then)

    def on_batch_done(self, batch: Batch, outputs: RawOutputs, duration_s: float) -> None:
        """A live batch succeeded. Its callers may have been answered already."""
        if not self._checks_live_rows:
            return
        self._hang_limit.observe(duration_s)
        if self.allows_sharing:
            watch = self._watch
            watch.served_s += duration_s
            if watch.served_s >= watch.row_due_s and batch.rows > 1 and not watch.is_checking_a_row:
                check = self._live_check()
                self._start(partial(self._heed, check, watch.check_a_row(check, batch, outputs)))
            return
        request = batch.requests[0]
        self._probation.served_rows += request.layout.rows
        if len(self._tasks) < _MOST_REQUESTS_IN_LINE:
            self._start(partial(self._check_if_due, request, self._copy_rows(request, MAX_SAMPLES)))

    def on_unexplained_failure(self, requests: Sequence[Request]) -> None:
        """Checks requests that failed together, other than for lack of memory, but then all ran apart."""
        watch = self._watch
        if self._checks_live_rows and self.allows_sharing and watch.served_s >= watch.failure_due_s:
            check = self._live_check()
            self._start(partial(self._heed, check, watch.check_a_failure(check, requests)))

    def examine(self, request: Request, then: Callable[[], None]) -> bool:
        """Offers the rows of a request that can run only if it is split or filled, while that isn't allowed.

        True means that they will be tried, and `then` called afterwards.
        """
        if self._checks_live_rows:
            self._start(partial(self._examine, request), then)
        elif self._tasks and not self.is_dependent:  # a check that is under way is worth waiting for
            self._start(partial(asyncio.sleep, 0), then)
        else:
            return False
        return True

    async def stop(self) -> None:
        """Ends any check that is under way."""
        self._checks_live_rows = self.has_doubts = False
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @property
    def _is_unproven(self) -> bool:
        return not self.allows_sharing and not self.is_dependent

    async def _check_made_up_rows(self, check: IndependenceCheck) -> None:
        verdict = await self._heed(check, check.on_made_up_rows)
        if verdict.finding is Finding.INDEPENDENT and not self._settings.isolate_failures:
            verdict = _strictly(verdict, check)
        if verdict.finding is Finding.INDEPENDENT:
            self._allow_sharing(check)
        elif not self.is_dependent:
            self._forbid_sharing(verdict)

    def _copy_rows(self, request: Request, most: int) -> Copies:
        return in_thread_if_large(
            request.layout.nbytes, partial(sample_copies, self._signature, request, most)
        )

    async def _check_if_due(self, request: Request, copies: Copies) -> None:
        if self._is_unproven:
            self._recent.add(await copies)
            if self._probation.is_check_due(request):
                await self._check_real_rows(request)

    async def _examine(self, request: Request) -> None:
        if not self._is_unproven:
            return
        self._recent.add(await self._copy_rows(request, _ROWS_TO_EXAMINE))
        self._probation.served_rows += request.layout.rows
        while self._is_unproven and self._probation.is_worth_waiting_for(request):
            await self._check_real_rows(request)

    async def _check_real_rows(self, like: Request) -> None:
        check, rows = self._live_check(), self._probation.take_samples(like)
        verdict = await self._heed(check, partial(check.on_real_rows, rows))
        finding, is_plenty = verdict.finding, self._probation.has_tried_plenty
        if finding is Finding.INDEPENDENT or (finding is Finding.INCONCLUSIVE and is_plenty):
            self._allow_sharing(check)
            log.info("Model %r kept real rows apart, and is batched from now on.", self._signature.address)
        elif not self.is_dependent:
            self.unbatched_reason = _unproven_reason(self._settings, verdict.reason)

    async def _check_held_batch(self, batch: Batch, outputs: RawOutputs) -> None:
        """Checks a batch whose replies are held back. They are sent only if sharing stays allowed."""
        try:
            # One check's samples may leave an output constant that varies in the batch's other rows.
            for _ in range(1 + len(self._signature.outputs)):
                if not self.allows_sharing or not await self._doubts.concern(batch, outputs):
                    return
                check = self._live_check()
                verdict = await self._heed(check, partial(self._doubts.check_batch, check, batch, outputs))
                if verdict.finding is Finding.INDEPENDENT:
                    self.has_doubts = self._doubts.remain
                elif not self.is_dependent:
                    self._forbid_sharing(verdict)
        except Exception:
            self._forbid_sharing(Verdict(Finding.UNCHECKED, "A live batch could not be checked."))
            raise

    def _live_check(self) -> IndependenceCheck:
        trials = Trials(self._workers.borrow, self._signature, self._settings, self._hang_limit.lenient_s)
        return IndependenceCheck(trials, is_random=self.is_random)

    def _allow_sharing(self, passed: IndependenceCheck) -> None:
        self.allows_sharing, self.unbatched_reason = True, None
        self._watch.begin(passed)
        self._doubts.learn(passed)
        self.has_doubts = self._checks_live_rows and self._doubts.remain

    def _forbid_sharing(self, unsettled: Verdict) -> None:
        """Makes the model unproven, until real rows settle it."""
        settings = self._settings
        self.allows_sharing = self.has_doubts = False
        self.unbatched_reason = _unproven_reason(settings, unsettled.reason)
        self._probation = Probation(self._recent)
        advice = _advice(settings)
        until = " until real rows show it independent" if settings.isolate_failures else ""
        log.log(
            logging.WARNING if advice else logging.INFO,
            "Model %r is served unbatched%s. %s",
            self._signature.address,
            until,
            " ".join([str(unsettled), *advice]),
        )

    async def _heed(self, check: IndependenceCheck, run: RunCheck) -> Verdict:
        """Runs a check, and stops batching for good if it finds dependence."""
        verdict = await run()
        self.is_random |= check.is_random
        if verdict.finding is Finding.DEPENDENT and not self.is_dependent:
            self.allows_sharing, self.is_dependent, self.unbatched_reason = False, True, verdict.reason
            self._checks_live_rows = self.has_doubts = False
            self._recent.clear()
            log.warning(
                "Model %r is served unbatched, because its answers depend on their neighbours. %s "
                "See `unbatch check`. To batch it regardless, set check_independence to false.",
                self._signature.address,
                verdict,
            )
        return verdict

    def _start(
        self, work: Callable[[], Awaitable[object]], then: Callable[[], None] = lambda: None
    ) -> asyncio.Task[None]:
        async def in_turn() -> None:
            try:
                async with self._one_at_a_time:
                    await work()
            except Exception:  # the verdict stays as it was, and nobody may be left waiting
                log.exception("Checking model %r failed.", self._signature.address)
            then()

        task = asyncio.create_task(in_turn())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _strictly(passed: Verdict, check: IndependenceCheck) -> Verdict:
    """Turns a pass into a doubt if an output never varied, when no live batch may be checked later."""
    if constants := next(iter(check.constants.values()), None):
        return Verdict(
            Finding.INCONCLUSIVE, f"Output {constants[0].name!r} is the same for every sample row."
        )
    return passed


def _unproven_reason(settings: ModelSettings, *causes: str) -> str:
    return " ".join([_UNPROVEN, *causes, *_advice(settings)])


def _advice(settings: ModelSettings) -> list[str]:
    """What an unproven model's owner must know, if waiting for real rows won't do."""
    sentences = []
    if not settings.isolate_failures:
        sentences.append("Real rows won't be tried, as isolate_failures is false.")
    if sizes := list(settings.allowed_batch_sizes):
        sentences.append(
            f"Meanwhile no request is filled up to allowed_batch_sizes {sizes}, "
            "so one of another size fails if the model runs only at those."
        )
    if sizes or not settings.isolate_failures:
        sentences.append(f"{_CURE} To batch it on trust, set check_independence to false.")
    return sentences
