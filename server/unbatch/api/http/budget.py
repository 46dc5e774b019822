"""The memory that large bodies, answers and unsent replies hold, over all connections.

Small ones are bounded by max_connections instead, so nothing can crowd them out. Those of middling size
always have a part of the budget to themselves, so that a few huge ones can't keep them out either.
"""

from unbatch.api.http.exchange import SMALL_BYTES, Exchange
from unbatch.api.settings import ServerSettings
from unbatch_client.errors import TooLarge, Unavailable

_MIDDLING_SHARE = 1 / 128  # of the budget, for one exchange
_SHARE_FOR_THE_MIDDLING = 1 / 4  # for all of them


class Budget:
    def __init__(self, settings: ServerSettings) -> None:
        self.max_body_bytes = min(settings.max_body_bytes, settings.max_buffered_bytes)
        self.uncounted_body_bytes = min(SMALL_BYTES, self.max_body_bytes)
        self.buffered_bytes = 0
        self.ran_out_of_room = False
        self._settings = settings
        self._middling_bytes = 0  # the part of buffered_bytes that they hold
        self._largest_middling_bytes = settings.max_buffered_bytes * _MIDDLING_SHARE

    def check_body(self, nbytes: int) -> None:
        if nbytes > (limit := self.max_body_bytes):
            name = "max_body_bytes" if limit == self._settings.max_body_bytes else "max_buffered_bytes"
            raise TooLarge(f"The body has {nbytes} bytes or more, but {name} is {limit}. Split the request.")

    def reserve(self, exchange: Exchange, nbytes: int) -> None:
        """Raises an exchange's share to `nbytes`. The connection releases it when the exchange ends."""
        self._check_room(nbytes, extra_bytes=nbytes - exchange.budgeted_bytes)
        self._set_share(exchange, nbytes)

    def reserve_answer(self, exchange: Exchange, nbytes: int) -> None:
        """Like `reserve`, but any room at all will do, as one answer may be larger than the whole budget."""
        if nbytes > exchange.budgeted_bytes:
            self._check_room(nbytes, extra_bytes=1 - exchange.budgeted_bytes)
            self._set_share(exchange, nbytes)

    def release(self, exchange: Exchange) -> None:
        if exchange.budgeted_bytes:
            self._set_share(exchange, 0)

    def recount(self, earlier_bytes: int, nbytes: int) -> None:
        """Something that held `earlier_bytes` now holds `nbytes`, whether or not there is room."""
        self.buffered_bytes += nbytes - earlier_bytes
        self._middling_bytes += self._if_middling(nbytes) - self._if_middling(earlier_bytes)

    def _set_share(self, exchange: Exchange, nbytes: int) -> None:
        self.recount(exchange.budgeted_bytes, nbytes)
        exchange.budgeted_bytes, exchange.is_plain = nbytes, False

    def _if_middling(self, nbytes: int) -> int:
        return nbytes if nbytes <= self._largest_middling_bytes else 0

    def _check_room(self, nbytes: int, extra_bytes: int) -> None:
        limit = self._settings.max_buffered_bytes
        if self.buffered_bytes + extra_bytes <= limit:
            return
        self.ran_out_of_room = True
        if not self._if_middling(nbytes) or self._middling_bytes + nbytes > limit * _SHARE_FOR_THE_MIDDLING:
            raise Unavailable(f"The server is holding max_buffered_bytes ({limit}) already.")
