"""Lends the server's terminal to a worker that has stopped in a debugger, until its batch ends."""

import asyncio
import contextlib
import os
import select
import threading
import time

from unbatch.workers.process import WorkerProcess
from unbatch.workers.side_channel import Typed, WantTerminal

# It polls, as an event loop would make the terminal non-blocking, for the shell too.
_BETWEEN_LOOKS_S = 0.02
_LINE_BYTES = 4096

terminal_lock = threading.Lock()  # held for the worker whose turn it is


class TerminalLoan:
    def __init__(self, worker: WorkerProcess) -> None:
        self._worker = worker
        self._wanted: WantTerminal | None = None
        self._serving: asyncio.Task[None] | None = None
        self._is_holding = False

    @property
    def is_in_use(self) -> bool:
        return bool(self._serving and not self._serving.done())

    def ask(self, wanted: WantTerminal) -> None:
        self._wanted, self._paused_at = wanted, time.monotonic()
        self._worker.on_pause(self._worker, 0.0)
        if not self.is_in_use:
            self._serving = asyncio.create_task(self._serve())

    async def _serve(self) -> None:
        worker, batch_number = self._worker, self._worker.batches_run
        try:
            while worker.is_alive and (
                self._wanted or (worker.is_busy and worker.batches_run == batch_number)
            ):
                if self._wanted:
                    self._try_to_answer(self._wanted)
                await asyncio.sleep(_BETWEEN_LOOKS_S)
        finally:
            if self._is_holding:
                self._is_holding = False
                terminal_lock.release()

    def _try_to_answer(self, wanted: WantTerminal) -> None:
        now = time.monotonic()
        self._worker.on_pause(self._worker, now - self._paused_at)
        self._paused_at = now
        self._is_holding = self._is_holding or terminal_lock.acquire(blocking=False)
        if self._is_holding and (line := "" if wanted.breakpoint_place else _typed_line()) is not None:
            self._wanted = None
            self._worker.side_channel.send(Typed(line))


def _typed_line() -> str | None:
    """None if there is none yet. Empty at the end of the input."""
    with contextlib.suppress(OSError):  # it isn't our controlling terminal, and then reading is harmless
        if os.tcgetpgrp(0) != os.getpgrp():
            return None  # a background job that reads is stopped
    try:
        is_typed = select.select([0], [], [], 0)[0]
        return os.read(0, _LINE_BYTES).decode(errors="replace") if is_typed else None
    except OSError:  # the terminal has closed
        return ""
