"""Runs a new worker's example, and lends the first worker to the check on made-up rows."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from unbatch.checking.independence import IndependenceCheck
from unbatch.checking.trials import BorrowWorker, TrialFailed, Trials
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.models.validation import example_request
from unbatch.workers.process import WorkerProcess
from unbatch.workers.recipe import check_loaded

_LONGEST_HOLD_UP_S = 3
_LONGEST_HOLD_UP_OF_STREAMS_S = 60  # later, each trial would wait for a whole stream
_LEAST_PATIENCE_S = 5
_TIMES_THE_SLOWEST = 20


async def run_example(worker: WorkerProcess, signature: Signature, settings: ModelSettings) -> float:
    """Returns the seconds that it took. A model that fails on its own example has failed to load."""
    trials = Trials(worker, signature, settings)
    if (
        signature.example is not None
        and (example := example_request(signature, signature.example)).layout.rows
    ):
        try:
            await trials.run([example.piece(signature, 0, min(example.layout.rows, settings.max_rows))])
        except TrialFailed as error:
            check_loaded(error.failure, f"Running model {signature.address!r} on its example")
    return trials.spent_s


def may_remember_samples(check: IndependenceCheck) -> bool:
    """Whether made-up rows may have left their mark on the worker, and so on callers' answers.

    A model with state looks random. One with a cache, keyed by one of its inputs, gives rows that
    have the same key the same answer.
    """
    samples, may_have_key = check.samples, len(check.trials.signature.inputs) > 1
    return check.is_random or (may_have_key and samples.made_up > 0 and samples.have_shared_answer)


class StartUpLoan:
    """Trials hold a starting worker for a few seconds. After that they take turns with callers."""

    def __init__(
        self,
        worker: WorkerProcess,
        borrow_later: BorrowWorker,
        signature: Signature,
        settings: ModelSettings,
        *,
        load_s: float,
        example_s: float,
    ) -> None:
        self.trials = Trials(self._borrow, signature, settings, self._limit_s)
        self.ended = asyncio.Event()
        self._worker = worker
        self._borrow_later = borrow_later
        hold_up_s = _LONGEST_HOLD_UP_OF_STREAMS_S if signature.streams else _LONGEST_HOLD_UP_S
        self._ends_at = time.monotonic() + hold_up_s - example_s
        self._example_s = example_s
        # Giving up on a made-up row costs only a new worker, so we wait no longer than that takes.
        stated_s = (settings.max_compute_micros or 0) / 1e6
        self._patience_s = stated_s or max(_LEAST_PATIENCE_S, load_s)

    def _limit_s(self) -> float:
        return max(self._patience_s, _TIMES_THE_SLOWEST * max(self._example_s, self.trials.slowest_s))

    @asynccontextmanager
    async def _borrow(self) -> AsyncIterator[WorkerProcess]:
        # A dead worker fails every trial, which ends the check before it can cost another.
        if not self.ended.is_set() and (time.monotonic() < self._ends_at or not self._worker.is_alive):
            yield self._worker
        else:
            self.ended.set()
            async with self._borrow_later() as worker:
                yield worker
