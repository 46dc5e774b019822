"""Shows each exchange to whichever of the access log and the traces is on."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, Protocol, TypeAlias

from unbatch.api.http.exchange import Exchange, Writer
from unbatch.api.http.messages import Body
from unbatch.api.http.site import Handle, Site
from unbatch.api.observing.access_log import AccessLog
from unbatch.api.observing.ending import Ending

log = logging.getLogger("unbatch")

OnEnd: TypeAlias = Callable[[Exchange, Ending], None]

_TRACE_SWITCHES = (
    "OTEL_TRACES_EXPORTER",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
)


class Observer(Protocol):
    def begin(self, exchange: Exchange, caller: Writer) -> OnEnd | None:
        """Sees a request arrive. Returns the call to make when it ends, or None to ignore it."""


@contextlib.asynccontextmanager
async def observing(site: Site) -> AsyncIterator[None]:
    """Turns on the access log and traces, if they are asked for. The site must have its handler already."""
    async with contextlib.AsyncExitStack() as stack:
        observers: list[Observer] = [AccessLog()] if site.settings.access_log else []
        if wants_traces():
            try:
                from unbatch.api.observing.trace_export import tracing

                observers.append(await stack.enter_async_context(tracing(site.scheme)))
                site.is_traced = True
            # Neither stops the server, as a cluster may set the variables for all its programs.
            except ImportError as error:
                log.error(
                    "OTEL_* asks for traces, which need pip install '.[otel]' in a clone. %s.",
                    error,
                )
            except ValueError as error:
                log.error("Traces are off, because of an OTEL_* variable. %s", error)
        if observers:
            site.observe = partial(_begin, observers)
            site.turn.handle = partial(_observe_and_handle, site.observe, site.turn.handle)
        yield


def wants_traces() -> bool:
    def value(name: str) -> str:
        return os.environ.get(name, "").strip().lower()

    is_off = value("OTEL_SDK_DISABLED") == "true" or value("OTEL_TRACES_EXPORTER") == "none"
    return not is_off and any(map(value, _TRACE_SWITCHES))


def _observe_and_handle(
    observe: Callable[[Exchange], None], handle: Handle, exchanges: list[Exchange]
) -> int | None:
    for exchange in exchanges:
        observe(exchange)
    return handle(exchanges)


def _begin(observers: list[Observer], exchange: Exchange) -> None:
    caller = exchange.connection
    if caller and (waiting := [on_end for each in observers if (on_end := each.begin(exchange, caller))]):
        exchange.is_plain, exchange.on_end = False, partial(_end_soon, waiting)


def _end_soon(waiting: list[OnEnd], *reply: Any) -> None:
    """Reports a request's end in the loop's next turn, so that its batch's replies are written first."""
    asyncio.get_running_loop().call_soon(_end, waiting, time.monotonic(), *reply)


def _end(
    waiting: list[OnEnd],
    ended_at: float,
    exchange: Exchange,
    status: int,
    header_lines: bytes,
    body: Body | None,
) -> None:
    ending = Ending.of_reply(ended_at, status, header_lines, body)
    for on_end in waiting:
        on_end(exchange, ending)
