"""What a request's head may hold."""

import re
import secrets

from unbatch.api.http.access import is_probe
from unbatch.api.http.addresses import without_root
from unbatch.api.http.exchange import Exchange
from unbatch.api.http.site import Site
from unbatch_client.errors import InvalidArgument, TooLarge, UnbatchError

MAX_REPEATED_HEADERS = 100
LABEL = re.compile(rb"[!-~]{1,128}+")  # a caller's request id, which is kept only if it is like this
OWN_LABEL = secrets.token_hex(4).encode() + b"-%x"  # for a request that brings no id
# A small POST with none of these is plain: there is nothing to check in its head.
RARE_HEADERS = frozenset(
    {b"origin", b"sec-fetch-site", b"transfer-encoding", b"expect", b"upgrade", b"content-encoding"}
)

# Clients and proxies send these with every request, and nothing reads them. Keeping them takes time.
_UNREAD_NAMES = (
    b"Accept-Encoding Accept-Language User-Agent Traceparent Tracestate Baggage Via "
    b"Forwarded X-Forwarded-For X-Forwarded-Host X-Forwarded-Port X-Forwarded-Proto X-Real-Ip"
).split()
UNREAD_HEADERS = frozenset([*_UNREAD_NAMES, *map(bytes.lower, _UNREAD_NAMES)])


class HeadersTooLarge(TooLarge):
    status = 431


class HeadRules:
    """For one connection."""

    def __init__(self, site: Site) -> None:
        self.max_bytes = site.settings.max_header_bytes
        self.is_closing = False  # the next request is the last
        self.no_room: UnbatchError | None = None  # the refusal for any request but a health probe
        self.apply_to_plain = site.access.api_key is not None or bool(site.settings.root_path)
        self._root_path = site.settings.root_path.encode()
        self._access = site.access

    def close_after_next(self, no_room: UnbatchError | None = None) -> None:
        self.is_closing = self.apply_to_plain = True
        self.no_room = self.no_room or no_room

    def check(self, exchange: Exchange) -> None:
        """Raises if the request may not go on. It takes root_path off the URL first."""
        if self._root_path:
            exchange.url = without_root(exchange.url, self._root_path)
        if self.no_room and not is_probe(exchange):
            raise self.no_room
        self._access.check(exchange)
        if exchange.headers.get(b"transfer-encoding", b"chunked").rstrip().lower() != b"chunked":
            raise InvalidArgument("The only Transfer-Encoding supported is chunked.")
        if self.is_closing:
            exchange.is_plain, exchange.is_last = False, True

    def check_size(self, url: bytes, headers: dict[bytes, bytes]) -> None:
        self.check_bytes(len(url) + sum(len(b": \r\n") + len(name) + len(headers[name]) for name in headers))

    def check_bytes(self, nbytes: int) -> None:
        if nbytes > self.max_bytes:
            raise HeadersTooLarge(f"The URL and headers are longer than max_header_bytes ({self.max_bytes}).")
