"""What a worker runs before it is called ready."""

import asyncio
import logging

from unbatch.engine.independence import Finding, IndependenceCheck
from unbatch.engine.trials import TrialFailed, Trials
from unbatch.models.onnx_model import ONNX_PLATFORM
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.models.validation import example_request
from unbatch.workers.pool import WorkerSpent, check_loaded
from unbatch.workers.process import WorkerProcess

log = logging.getLogger("unbatch")


class WarmUp:
    """Every worker runs the example. The first also checks independence, while the others wait."""

    def __init__(self, signature: Signature, settings: ModelSettings) -> None:
        self.unbatched_reason: str | None = None
        self._signature = signature
        self._settings = settings
        # Without an example, a Python model gets no input that its author didn't ask for.
        can_check = signature.example is not None or signature.platform == ONNX_PLATFORM
        self._must_check = settings.check_independence and can_check and settings.max_rows > 1
        self._checking = asyncio.Lock()

    async def run(self, worker: WorkerProcess) -> None:
        trials = Trials(worker, self._signature, self._settings)
        await self._run_example(trials)
        async with self._checking:
            if self._must_check:
                self._must_check = False
                await self._check(trials)

    async def _run_example(self, trials: Trials) -> None:
        signature = self._signature
        if signature.example is not None and (example := example_request(signature, signature.example)).rows:
            try:
                await trials.run([example.piece(signature, 0, min(example.rows, self._settings.max_rows))])
            except TrialFailed as error:
                check_loaded(error.failure, f"Running model {signature.name!r} on its example")

    async def _check(self, trials: Trials) -> None:
        verdict, name = await IndependenceCheck(trials).run(), self._signature.name
        if verdict.finding is Finding.DEPENDENT:
            self.unbatched_reason = verdict.reason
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
