"""A line in the log for each request."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from unbatch.api.http.exchange import Exchange, Writer
from unbatch.api.observing.ending import Ending, printable_path

log = logging.getLogger("unbatch.access")


class AccessLog:
    def __init__(self) -> None:
        log.setLevel(logging.INFO)  # asking for it outranks log_level
        if not log.hasHandlers():  # a program that uses `Server`, and has set up no logging
            log.addHandler(logging.StreamHandler())

    def begin(self, exchange: Exchange, caller: Writer) -> Callable[[Exchange, Ending], None]:
        return partial(_write_line, caller.peer)


def _write_line(peer: str, exchange: Exchange, ending: Ending) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    method, path = exchange.method.decode() or "-", printable_path(exchange) or "-"
    details: dict[str, Any] = {
        "duration_ms": round((ending.ended_at - exchange.arrived_at) * 1e3, 3),
        "client": peer,
        "request_id": exchange.label.decode(),
        **(exchange.model_labels or {}),
    }
    if ending.reply_bytes is not None:
        details["reply_bytes"] = ending.reply_bytes
    if timing := ending.timing:
        details["queue_ms"] = round(timing.queue_s * 1e3, 3)
        details["compute_ms"] = round(timing.compute_s * 1e3, 3)
        details["batch_size"] = timing.batch_size
    pairs = " ".join([f"{name}={value}" for name, value in details.items()])
    fields = {"method": method, "path": path, "status": ending.status, **details}
    # Unlike log.info, this doesn't search the stack for its caller.
    record = log.makeRecord(
        log.name, logging.INFO, "", 0, f"{method} {path} {ending.status} {pairs}", (), None
    )
    record.fields = fields
    log.handle(record)
