"""Decides, for as long as a model is served, whether different requests may share its batches.

A model starts unproven, and unbatched. It is checked on made-up rows at start-up and, if they don't
settle it, on its first real rows. Once shown independent it is batched, and watched. A model found
dependent stays so until it is reloaded.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import RawOutputs
from unbatch.checking.independence import Finding, IndependenceCheck, Verdict
from unbatch.checking.live_rows import RecentRows
from unbatch.checking.sampling import ENOUGH_ROWS
from unbatch.checking.start_up import StartUpLoan, may_remember_samples, run_example
from unbatch.checking.trials import Trials
from unbatch.checking.watch import RunCheck, Watch, WatchStats
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.hang_limit import HangLimit
from unbatch.workers.pool import WorkerPool, WorkerSpent
from unbatch.workers.process import WorkerProcess

log = logging.getLogger("unbatch")

# After this many real rows, finding no leak is enough. Some models do give every row the same answer.
_PLENTY_OF_ROWS = 32
_UNPROVEN = "It has not yet been shown to keep rows apart."


class Guard:
    """The dispatcher reads the first four attributes, and reports what it sees. None of that may be slow."""

    def __init__(
        self, signature: Signature, settings: ModelSettings, workers: WorkerPool, stats: WatchStats
    ) -> None:
        is_on = settings.check_independence and settings.max_rows > 1 and not signature.per_row
        self.allows_sharing = not is_on  # and with it splitting, filler and padding
        self.is_dependent = False  # as opposed to not yet shown to be independent
        self.unbatched_reason = _UNPROVEN if is_on else None
        self.has_doubts = False  # whether to ask `holds_back` about each batch
        self._signature = signature
        self._settings = settings
        self._workers = workers
        self._is_on = self._needs_made_up_rows = is_on
        self._created_at = time.monotonic()
        self._is_random = False
        self._recent = RecentRows(signature)
        self._watch = Watch(signature, self._recent, stats)
        self._hang_limit = HangLimit(settings.max_compute_micros)
        self._unproven_rows = 0
        self._next_check_at_rows = ENOUGH_ROWS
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

    def holds_back(self, batch: Batch, outputs: RawOutputs, then: Callable[[], None]) -> bool:
        """True means that a live batch is being checked, and its callers must wait until `then` is called."""
        return False

    def on_batch_done(self, batch: Batch, outputs: RawOutputs, duration_s: float) -> None:
        """A live batch succeeded, and its callers have been answered."""
        if not self._is_on:
            return
        self._hang_limit.observe(duration_s)
        if self.allows_sharing:
            watch = self._watch
            watch.served_s += duration_s
            if watch.served_s >= watch.row_due_s and batch.rows > 1 and not self._tasks:
                check = self._live_check()
                self._start(partial(self._heed, check, watch.check_a_row(check, batch, outputs)))
            return
        rows = self._collect(batch.requests[0])
        has_enough = len(rows) >= (2 if self._unproven_rows >= _PLENTY_OF_ROWS else ENOUGH_ROWS)
        if has_enough and self._unproven_rows >= self._next_check_at_rows and not self._tasks:
            self._start(partial(self._check_real_rows, rows))

    def on_unexplained_failure(self, requests: Sequence[Request]) -> None:
        """These failed together, other than for lack of memory, and then none of them failed apart."""
        if self._is_on and self.allows_sharing and self._watch.served_s >= self._watch.failure_due_s:
            check = self._live_check()
            self._start(partial(self._heed, check, self._watch.check_a_failure(check, requests)))

    def examine(self, request: Request, then: Callable[[], None]) -> bool:
        """Offers the rows of a request that can run only if it is split or filled, while that isn't allowed.

        True means that they will be tried, and `then` called afterwards.
        """
        if not self._is_on:
            return False
        rows = self._collect(request)
        if len(rows) < 2 and not self._tasks:  # a check that is under way is worth waiting for
            return False
        self._start(partial(self._check_real_rows, rows), then)
        return True

    async def stop(self) -> None:
        """Ends any check that is under way."""
        self._is_on = False
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _collect(self, request: Request) -> list[Request]:
        """Notes an unproven model's request, and returns the rows that it could be checked on."""
        self._unproven_rows += request.layout.rows
        self._recent.add(request)
        return self._recent.like(request)

    async def _check_made_up_rows(self, check: IndependenceCheck) -> None:
        verdict = await self._heed(check, check.on_made_up_rows)
        if verdict.finding is Finding.INDEPENDENT:
            self._allow_sharing(check)
        elif not self.is_dependent:
            name = self._signature.name
            log.info("Model %r is served unbatched until real rows show it independent. %s", name, verdict)

    async def _check_real_rows(self, rows: Sequence[Request]) -> None:
        if self.allows_sharing or self.is_dependent or len(rows) < 2:
            return
        check, is_plenty = self._live_check(), self._unproven_rows >= _PLENTY_OF_ROWS
        self._next_check_at_rows = 2 * self._unproven_rows
        finding = (await self._heed(check, partial(check.on_real_rows, rows))).finding
        if finding is Finding.INDEPENDENT or (finding is Finding.INCONCLUSIVE and is_plenty):
            self._allow_sharing(check)
            log.info("Model %r kept real rows apart, and is batched from now on.", self._signature.name)

    def _live_check(self) -> IndependenceCheck:
        trials = Trials(self._workers.borrow, self._signature, self._settings, self._hang_limit.lenient_s)
        return IndependenceCheck(trials, is_random=self._is_random)

    def _allow_sharing(self, passed: IndependenceCheck) -> None:
        self.allows_sharing, self.unbatched_reason = True, None
        self._watch.begin(passed)

    async def _heed(self, check: IndependenceCheck, run: RunCheck) -> Verdict:
        """Runs a check, and stops batching for good if it finds dependence."""
        verdict = await run()
        self._is_random |= check.is_random
        if verdict.finding is Finding.DEPENDENT and not self.is_dependent:
            self.allows_sharing, self.is_dependent, self.unbatched_reason = False, True, verdict.reason
            self._is_on = False
            self._recent.clear()
            log.warning(
                "Model %r is served unbatched, because its answers depend on their neighbours. %s "
                "See `unbatch check`. To batch it regardless, set check_independence to false.",
                self._signature.name,
                verdict,
            )
        elif not self.allows_sharing and not self.is_dependent:
            self.unbatched_reason = f"{_UNPROVEN} {verdict.reason}"
        return verdict

    def _start(
        self, work: Callable[[], Awaitable[object]], then: Callable[[], None] = lambda: None
    ) -> asyncio.Task[None]:
        async def in_turn() -> None:
            try:
                async with self._one_at_a_time:
                    await work()
            except Exception:  # the verdict stays as it was, and nobody may be left waiting
                log.exception("Checking model %r failed.", self._signature.name)
            then()

        task = asyncio.create_task(in_turn())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
