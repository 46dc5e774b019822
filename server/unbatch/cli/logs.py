"""The server's log, on standard error."""

import asyncio
import contextlib
import json
import logging
import sys
import time
from datetime import UTC, datetime
from functools import lru_cache

from unbatch.api.observing import access_log
from unbatch.core.log_text import quoted
from unbatch.workers.process import MODELS_LOG


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": super().format(record),
        }
        if request_id := getattr(record, "request_id", None):
            entry["request_id"] = request_id
        return json.dumps(entry | getattr(record, "fields", {}))


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        text = record.message
        if (model := record.name.removeprefix(f"{MODELS_LOG.name}.")) != record.name:
            text = f"[{model}] {quoted(text)}"
        return f"{_local_time(int(record.created))} {record.levelname} {text}"


@lru_cache(maxsize=1)
def _local_time(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


class _GatheringHandler(logging.Handler):
    """Writes all the lines of one turn of the event loop at once, which saves a system call for each."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if not self._lines:
            asyncio.get_running_loop().call_soon(self.flush)
        self._lines.append(self.format(record))

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        with contextlib.suppress(OSError, AttributeError):  # the disk is full, or there is no standard error
            sys.stderr.write("\n".join([*lines, ""]))


def set_up_logging(log_format: str, log_level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    access_handler = _GatheringHandler()
    access_handler.setFormatter(handler.formatter)
    access_log.log.handlers, access_log.log.propagate = [access_handler], False
    level = logging.getLevelNamesMapping()[log_level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING))  # for our libraries
    logging.captureWarnings(True)
    logging.getLogger("unbatch").setLevel(level)
