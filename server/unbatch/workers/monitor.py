"""The server's view into one worker: its progress in loading, and what its model sends on the side."""

import asyncio
import contextlib
import enum
import logging
import os
import time
from collections.abc import Callable, Iterator

from unbatch.models.signature import Signature
from unbatch.workers.messages import Command, Describe, Load
from unbatch.workers.process import MODELS_LOG, WorkerProcess
from unbatch.workers.side_channel import (
    CollectMetrics,
    FromWorker,
    LogLine,
    MetricFamily,
    Metrics,
    Typed,
    WantTerminal,
)
from unbatch.workers.terminal import TerminalLoan
from unbatch.workers.usage import usage_of

log = logging.getLogger("unbatch")

_FIRST_PROGRESS_S = 2
_MOST_BETWEEN_PROGRESS_S = 30
_METRICS_PATIENCE_S = 0.25


class Stage(enum.StrEnum):
    IMPORTING = "being imported"
    LOADING = "loading"
    RUNNING = "warming up"  # as far as progress goes, which ends when the worker is ready


class Monitor:
    def __init__(self, worker: WorkerProcess, is_in_trial: Callable[[], bool]) -> None:
        """A trial is a batch of the server's own making."""
        self.labels = {"model": "model"}  # whose log lines and metrics these are
        self._name, self._logger = "The model", MODELS_LOG.getChild("model")
        self._stage = Stage.RUNNING
        self._is_in_trial = is_in_trial
        self._worker = worker
        self._loop = asyncio.get_running_loop()
        self._has_told_progress = False
        self._progress_timer = self._loop.call_later(_FIRST_PROGRESS_S, self._tell_progress)
        self._metrics: list[MetricFamily] | None = None
        self._collecting: asyncio.Future[None] | None = None
        self._terminal = TerminalLoan(worker)
        self._skipped_breakpoints: set[str] = set()
        worker.side_channel.on_message = self._on_message

    def name_after_model(self, signature: Signature, worker_index: int) -> None:
        self._name = f"Worker {worker_index} of model {signature.address!r}"
        self.labels = model_labels(signature) | {"worker": str(worker_index)}
        self._logger = MODELS_LOG.getChild(signature.address)

    @contextlib.contextmanager
    def during(self, command: Command) -> Iterator[None]:
        if isinstance(command, Describe) and isinstance(command.target, str):
            # A model's name is known only once its target has been imported.
            self._name = self.labels["model"] = os.path.basename(command.target)
            self._logger = MODELS_LOG.getChild(self._name)
        self._stage = {Describe: Stage.IMPORTING, Load: Stage.LOADING}.get(type(command), Stage.RUNNING)
        try:
            yield
        finally:
            self._stage = Stage.RUNNING

    def on_ready(self) -> None:
        self._progress_timer.cancel()
        if self._has_told_progress:
            log.info("%s is ready, after %s.", self._name, self._time_and_memory())

    async def own_metrics(self) -> list[MetricFamily]:
        """The last known values, if the model keeps the interpreter to itself for long."""
        if self._metrics is None:
            return []
        if not self._collecting:
            self._collecting = self._loop.create_future()
            self._worker.side_channel.send(CollectMetrics())
        await asyncio.wait([self._collecting], timeout=_METRICS_PATIENCE_S)
        return self._metrics

    def _tell_progress(self) -> None:
        worker = self._worker
        if not worker.is_alive:
            return
        if worker.is_busy and not self._terminal.is_in_use:
            self._has_told_progress = True
            log.info("%s is still %s, after %s.", self._name, self._stage, self._time_and_memory())
        wait_s = min(time.monotonic() - worker.started_at, _MOST_BETWEEN_PROGRESS_S)
        self._progress_timer = self._loop.call_later(wait_s, self._tell_progress)

    def _time_and_memory(self) -> str:
        usage, time_text = usage_of(self._worker.pid), f"{time.monotonic() - self._worker.started_at:.0f} s"
        return f"{time_text}, with {usage.resident_bytes >> 20:,} MiB in memory" if usage else time_text

    def _on_message(self, message: FromWorker) -> None:
        match message:
            case LogLine():
                fields = self.labels | {"logger": message.logger}
                self._logger.log(message.level, "%s", message.text, extra={"fields": fields})
            case Metrics():
                self._metrics = message.families
                if self._collecting:
                    self._collecting.set_result(None)
                    self._collecting = None
            case WantTerminal():
                self._lend_terminal(message)

    def _lend_terminal(self, wanted: WantTerminal) -> None:
        # The start-up check alone would stop at a breakpoint dozens of times.
        is_wanted = self._stage is not Stage.RUNNING or not self._is_in_trial()
        if is_wanted and os.isatty(0):
            self._terminal.ask(wanted)
            return
        self._worker.side_channel.send(Typed(None))
        if is_wanted and (place := wanted.breakpoint_place) and place not in self._skipped_breakpoints:
            self._skipped_breakpoints.add(place)
            log.warning("%s passes over breakpoint() at %s: the server has no terminal.", self._name, place)


def model_labels(signature: Signature) -> dict[str, str]:
    """How metrics, the log and traces name a model."""
    return {"model": signature.name} | ({"version": signature.version} if signature.is_versioned else {})
