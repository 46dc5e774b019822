"""In a worker: what `logging` would write to standard output or error goes to the server's log instead.

A handler on the root logger would not do. It would turn basicConfig() off, repeat the lines of
loggers that have handlers of their own, and miss those that don't propagate.
"""

import logging
import sys

from unbatch.workers.side_channel import LogLine, WorkerEnd


def join_log(server: WorkerEnd, least_level: int) -> None:
    write = logging.StreamHandler.emit
    text_of = logging.Formatter().format  # the message, and any traceback

    def emit(handler: "logging.StreamHandler[object]", record: logging.LogRecord) -> None:  # type: ignore[type-var]
        if handler.stream not in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            write(handler, record)
        elif record.levelno >= least_level and not hasattr(record, "_is_sent"):
            record._is_sent = True  # several handlers may be given it
            try:
                text = text_of(record).encode(errors="backslashreplace").decode()
                server.send(LogLine(record.levelno, record.name, text))
            except Exception:
                handler.handleError(record)

    logging.StreamHandler.emit = emit  # type: ignore[method-assign, assignment]
    logging.lastResort = logging.StreamHandler()  # the usual one takes only warnings
    logging.root.setLevel(least_level)
    logging.captureWarnings(True)
    logging.getLogger("py.warnings").addHandler(logging.lastResort)
