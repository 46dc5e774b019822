"""The memory that large bodies and unsent replies hold, over all connections."""

from unbatch.api.http.exchange import SMALL_BYTES, Exchange
from unbatch.api.settings import ServerSettings
from unbatch_client.errors import TooLarge, Unavailable


class Budget:
    def __init__(self, settings: ServerSettings) -> None:
        self.max_body_bytes = min(settings.max_body_bytes, settings.max_buffered_bytes)
        # Small bodies are bounded by max_connections instead, so large ones can't crowd them out.
        self.uncounted_body_bytes = min(SMALL_BYTES, self.max_body_bytes)
        self.buffered_bytes = 0
        self.ran_out_of_room = False
        self._settings = settings

    def check_body(self, nbytes: int) -> None:
        if nbytes > (limit := self.max_body_bytes):
            name = "max_body_bytes" if limit == self._settings.max_body_bytes else "max_buffered_bytes"
            raise TooLarge(f"The body has {nbytes} bytes or more, but {name} is {limit}. Split the request.")

    def check_room(self, nbytes: int) -> None:
        if self.buffered_bytes + nbytes > (limit := self._settings.max_buffered_bytes):
            self.ran_out_of_room = True
            raise Unavailable(f"The server is holding max_buffered_bytes ({limit}) already.")

    def reserve(self, exchange: Exchange, nbytes: int) -> None:
        """Raises an exchange's share to `nbytes`. The connection releases it when the exchange ends."""
        extra = nbytes - exchange.budgeted_bytes
        self.check_room(extra)
        self.buffered_bytes += extra
        exchange.budgeted_bytes, exchange.is_plain = nbytes, False

    def release(self, exchange: Exchange) -> None:
        self.buffered_bytes -= exchange.budgeted_bytes
        exchange.budgeted_bytes = 0
