"""uvicorn, set up to listen for our connections and to keep watch on them."""

import asyncio
import contextlib
import logging
import resource
import socket
import time
from collections.abc import Iterator
from typing import Any, cast

import uvicorn

from unbatch.api.http.connection import Connection
from unbatch.api.http.exchange import update_date
from unbatch.api.http.site import Site
from unbatch.api.http.tls import TlsAdapter
from unbatch.models.errors import LoadError

log = logging.getLogger("unbatch")

_TICKS_PER_CHECK = 3  # uvicorn ticks ten times a second
_STALL_TIMEOUT_WHEN_FULL_S = 1.0
_SPARE_DESCRIPTORS = 1024
_LEAST_SPARE_DESCRIPTORS = 128
_LEAST_BACKLOG = 2048  # beyond the backlog, a client waits for seconds instead of being refused


def raise_descriptor_limit(max_connections: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * max_connections + _SPARE_DESCRIPTORS  # refusing a connection takes one too
    needed = max_connections + _LEAST_SPARE_DESCRIPTORS
    for limit in (min(wanted, hard) if hard > 0 else wanted, needed):  # macOS has a ceiling of its own
        if 0 <= soft < limit:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                soft = limit
    if 0 <= soft < needed:
        log.warning(
            "This process may open only %d files, too few for max_connections (%d). When they run out, "
            "connections are dropped and workers can't start. Raise the hard limit (ulimit -Hn) to %d, "
            "or lower max_connections.",
            soft,
            max_connections,
            needed,
        )


class Listener(uvicorn.Server):
    """Beyond uvicorn's documented options, it relies on `on_tick` and on the set of open connections."""

    def __init__(self, site: Site, app: Any) -> None:
        settings = site.settings
        config = uvicorn.Config(
            app,
            http=cast(Any, self._new_connection),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="warning",
            server_header=False,
            date_header=False,
            backlog=max(settings.max_connections, _LEAST_BACKLOG),
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        try:
            config.load()
        except OSError as error:
            raise LoadError(
                f"Can't use tls_cert and tls_key, which must be a matching PEM pair: {error}"
            ) from None
        super().__init__(config)
        self._site = site
        # As it stops, uvicorn calls `shutdown` on each of these, and waits for the set to empty.
        self.connections = cast(set[Connection], self.server_state.connections)

    def start_draining(self) -> None:
        """From now on, each connection closes after its next reply."""
        self._site.is_draining = True
        for connection in self.connections:
            connection.close_after_reply()

    def _new_connection(self, **_: Any) -> Connection:
        return Connection(self._site, self.connections)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        if not self.config.ssl:
            await super().startup(sockets)
            return
        # uvicorn has no setting for the handshake's timeout, which is a minute.
        await super().startup([])
        timeout_s = self._site.settings.stall_timeout_seconds
        self.servers = [
            await asyncio.get_running_loop().create_server(
                lambda: TlsAdapter(self._new_connection(), timeout_s),
                sock=listening,
                ssl=self.config.ssl,
                ssl_handshake_timeout=timeout_s,
                backlog=self.config.backlog,
            )
            for listening in sockets or []
        ]

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would stop listening before the models had drained, and exit non-zero

    async def on_tick(self, counter: int) -> bool:
        should_exit = await super().on_tick(counter)
        site = self._site
        if counter % _TICKS_PER_CHECK == 0:
            update_date()
            stall_timeout_s = site.settings.stall_timeout_seconds
            if site.budget.ran_out_of_room:  # stalled clients must not keep it from the others
                site.budget.ran_out_of_room = False
                stall_timeout_s = min(stall_timeout_s, _STALL_TIMEOUT_WHEN_FULL_S)
            now = time.monotonic()
            for connection in list(self.connections):
                connection.check_progress(now, stall_timeout_s)
        return should_exit
