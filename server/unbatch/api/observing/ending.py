"""How a request ended, going by its reply."""

import re
from typing import NamedTuple, Self
from urllib.parse import quote_from_bytes

from unbatch.api.http.exchange import Exchange
from unbatch.api.http.messages import Body
from unbatch.engine.door import Timing

_SERVER_TIMING = re.compile(rb"server-timing: queue;dur=([\d.]+), compute;dur=([\d.]+), batch;desc=(\d+)")
_MAX_PATH_BYTES = 256


class Ending(NamedTuple):
    status: int
    ended_at: float
    reply_bytes: int | None  # unless it was streamed
    timing: Timing | None  # if it was queued

    @classmethod
    def of_reply(cls, ended_at: float, status: int, header_lines: bytes, body: Body | None) -> Self:
        found = _SERVER_TIMING.search(header_lines)
        timing = Timing(float(found[1]) / 1e3, float(found[2]) / 1e3, int(found[3])) if found else None
        nbytes = None if body is None else len(body) if isinstance(body, bytes) else sum(map(len, body))
        return cls(status, ended_at, nbytes, timing if timing and timing.queue_s else None)


def printable_path(exchange: Exchange) -> str:
    """A request's path, safe to log. Its query is left out, as that may hold a caller's parameters."""
    return quote_from_bytes(exchange.url[:_MAX_PATH_BYTES].partition(b"?")[0], safe="/:%@+,=")
