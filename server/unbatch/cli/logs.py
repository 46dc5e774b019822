"""The server's log, on standard error."""

import json
import logging
from datetime import UTC, datetime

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
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname} {text}"


def set_up_logging(log_format: str, log_level: str = "info") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    level = logging.getLevelNamesMapping()[log_level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING))  # for our libraries
    logging.captureWarnings(True)
    logging.getLogger("unbatch").setLevel(level)
