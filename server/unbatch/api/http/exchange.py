"""One request, together with the right to answer it."""

import logging
from collections.abc import Callable

from unbatch.api.http.messages import Body, HttpRequest
from unbatch_client.errors import UnbatchError

log = logging.getLogger("unbatch")


class Exchange(HttpRequest, gc=False, eq=False):
    """A reply can be written only through the exchange that it answers, and only the first one counts."""

    keep_alive: bool = False
    cors_lines: bytes = b""  # headers that any reply to it carries
    budgeted_bytes: int = 0  # its share of max_buffered_bytes
    # The connection sets this when it is the exchange's turn. It is None once answered or abandoned.
    write: "Callable[[Exchange, int, bytes, Body], None] | None" = None
    # Whoever works on the exchange sets this.
    on_hang_up: "Callable[[Exchange], object] | None" = None

    def reply(self, status: int, header_lines: bytes, body: Body) -> None:
        if write := self.write:
            self.write = self.on_hang_up = None
            write(self, status, header_lines, body)

    def abandon(self) -> None:
        """The client has gone."""
        on_hang_up, self.write, self.on_hang_up = self.on_hang_up, None, None
        if on_hang_up:
            on_hang_up(self)

    def explain(self, error: BaseException) -> UnbatchError:
        """What the client may be told. An error that we didn't raise on purpose goes to the log instead."""
        if isinstance(error, UnbatchError):
            return error
        label = self.label.decode()
        log.error("The server failed on request %r.", label, exc_info=error, extra={"request_id": label})
        return UnbatchError("The server failed on this request. Its log has the cause.")
