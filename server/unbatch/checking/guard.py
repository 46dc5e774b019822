"""Decides, for as long as a model is served, whether different requests may share its batches."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Protocol

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import RawOutputs
from unbatch.checking.independence import Finding, IndependenceCheck
from unbatch.checking.trials import TrialFailed, Trials
from unbatch.models.onnx_model import ONNX_PLATFORM
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.models.validation import example_request
from unbatch.workers.pool import WorkerPool, WorkerSpent, check_loaded
from unbatch.workers.process import WorkerProcess

log = logging.getLogger("unbatch")


class GuardStats(Protocol):
    busy_s: float


class Guard:
    """The dispatcher reads the first three attributes, and reports what it sees. None of that may be slow."""

    def __init__(
        self, signature: Signature, settings: ModelSettings, workers: WorkerPool, stats: GuardStats
    ) -> None:
        self.allows_sharing = True  # and with it splitting, filler and padding
        self.is_dependent = False  # as opposed to not yet shown to be independent
        self.unbatched_reason: str | None = None
        self._signature = signature
        self._settings = settings
        self._workers = workers
        self._stats = stats
        # Without an example, a Python model gets no input that its author didn't ask for.
        can_check = signature.example is not None or signature.platform == ONNX_PLATFORM
        self._must_check = settings.check_independence and can_check and settings.max_rows > 1
        self._checking = asyncio.Lock()

    async def warm_up(self, worker: WorkerProcess) -> None:
        """Every worker runs the example. The first also checks independence, while the others wait."""
        trials = Trials(worker, self._signature, self._settings)
        await self._run_example(trials)
        async with self._checking:
            if self._must_check:
                self._must_check = False
                await self._check(trials)

    def on_batch_done(self, batch: Batch, outputs: RawOutputs, duration_s: float) -> None:
        """A live batch succeeded, and its callers have been answered."""

    def on_unexplained_failure(self, requests: Sequence[Request]) -> None:
        """These failed together, other than for lack of memory, and then none of them failed apart."""

    def examine(self, request: Request, then: Callable[[], None]) -> bool:
        """Offers the rows of a request that can run only if it is split or filled, while that isn't allowed.

        True means that they will be tried, and `then` called afterwards.
        """
        return False

    async def stop(self) -> None:
        """Ends any check that is under way."""

    async def _run_example(self, trials: Trials) -> None:
        signature = self._signature
        if (
            signature.example is not None
            and (example := example_request(signature, signature.example)).layout.rows
        ):
            try:
                await trials.run(
                    [example.piece(signature, 0, min(example.layout.rows, self._settings.max_rows))]
                )
            except TrialFailed as error:
                check_loaded(error.failure, f"Running model {signature.name!r} on its example")

    async def _check(self, trials: Trials) -> None:
        verdict, name = await IndependenceCheck(trials).run(), self._signature.name
        if verdict.finding is Finding.DEPENDENT:
            self.allows_sharing, self.is_dependent, self.unbatched_reason = False, True, verdict.reason
            log.warning(
                "Model %r is served unbatched, because its answers depend on their neighbours. %s "
                "See `unbatch check`. To batch it regardless, set check_independence to false.",
                name,
                verdict.reason,
            )
        elif verdict.finding is not Finding.INDEPENDENT:
            advice = (
                " Run `unbatch check` with --inputs FILE." if verdict.finding is Finding.UNCHECKED else ""
            )
            log.log(
                logging.WARNING if advice else logging.INFO,
                "Model %r could not be checked for independence, and is served batched. %s%s",
                name,
                verdict.reason,
                advice,
            )
        if not trials.has_worker:
            raise WorkerSpent
