"""In a worker: breakpoint(), and a standard input whose lines the server reads from its terminal.

A worker can't read the terminal itself, as it is kept out of the process group that Ctrl-C reaches.
"""

import io
import os
import queue
import sys
import threading

from unbatch.workers.side_channel import Typed, WantTerminal, WorkerEnd


class TerminalInput(io.TextIOWrapper):
    """Apart from `readline`, which input() and pdb use, it is the empty file that it replaces."""

    def __init__(self, server: WorkerEnd) -> None:
        super().__init__(open(0, "rb", closefd=False), "utf-8")  # noqa: SIM115
        self._server = server
        self._pid = os.getpid()
        self._asking = threading.Lock()
        self._answers: queue.SimpleQueue[Typed] = queue.SimpleQueue()
        server.handlers[Typed] = self._answers.put

    def install(self) -> None:
        sys.stdin = self
        if not os.environ.get("PYTHONBREAKPOINT"):  # which turns it off, or picks another debugger
            sys.breakpointhook = self._stop_at_breakpoint

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        line = self._ask(WantTerminal())
        if line is None:  # a debugger would take the end of its input for `quit`, and fail the batch
            return "continue\n" if sys._getframe(1).f_globals["__name__"] in ("cmd", "pdb") else ""
        return line

    def _stop_at_breakpoint(self, *_: object, **__: object) -> None:
        frame = sys._getframe(1)
        if self._ask(WantTerminal(f"{frame.f_code.co_filename}:{frame.f_lineno}")) is not None:
            import pdb

            pdb.Pdb(nosigint=True).set_trace(frame)

    def _ask(self, message: WantTerminal) -> str | None:
        if os.getpid() != self._pid:  # the answer would go to the worker, and not to this child of it
            return None
        with self._asking:
            self._server.listen()
            self._server.send(message)
            return self._answers.get().line
