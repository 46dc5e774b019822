"""Who may call the server: the API key, and which web pages.

A browser lets any page send a POST to any address, this machine's own included, but it names the page
in the Origin header. Other clients send no Origin, and the rules for pages don't touch them.
"""

import hmac
import ipaddress
import re
import socket
from urllib.parse import urlsplit

from unbatch.api.http.exchange import Exchange
from unbatch.api.http.messages import Reply
from unbatch.api.settings import ServerSettings
from unbatch_client.errors import Unauthenticated, UnbatchError, brief

_OPEN_PATHS = (b"/v2/health/live", b"/v2/health/ready", b"/v2/health/serving", b"/health", b"/ping")
# A page has to load before it can ask for the key. These files are small, and hold no data.
_PAGE_FILE = re.compile(rb"/(docs|ui/?|ui/files/[\w.]+)(\?.*)?")
_CORS_LINES = (
    b"access-control-allow-origin: %b\r\nvary: origin\r\n"
    b"access-control-expose-headers: *\r\ntiming-allow-origin: %b\r\n"
)
_PREFLIGHT_LINES = (
    b"access-control-allow-methods: GET, POST\r\naccess-control-allow-headers: %b\r\n"
    b"access-control-allow-private-network: true\r\naccess-control-max-age: 600\r\n"
)


class Forbidden(UnbatchError):
    status = 403


class Access:
    def __init__(self, settings: ServerSettings) -> None:
        self.api_key = settings.api_key.get_secret_value().strip().encode() if settings.api_key else None
        self._allowed_origins = {origin.encode() for origin in settings.cors_origins}
        self._own_names = {"localhost", socket.gethostname().lower(), settings.host.lower()}

    def check(self, exchange: Exchange) -> None:
        """Raises if the request may not go on. It looks only at the head."""
        headers = exchange.headers
        if exchange.method == b"GET" and _PAGE_FILE.fullmatch(exchange.url) and not _has_body(exchange):
            return
        if origin := headers.get(b"origin", b"").rstrip():
            self._check_origin(exchange, origin)
        elif _is_another_sites_fetch(exchange) and b"*" not in self._allowed_origins:
            raise Forbidden(
                "A web page of another site may not call this server, unless cors_origins has it."
            )
        if self.api_key and not (is_probe(exchange) or _is_preflight(exchange)):
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self.api_key):
                raise Unauthenticated(
                    "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
                )

    def _check_origin(self, exchange: Exchange, origin: bytes) -> None:
        if origin.lower() in self._allowed_origins or b"*" in self._allowed_origins:
            exchange.cors_lines = _CORS_LINES % (origin, origin)
        elif not self._is_own_page(exchange.headers, origin.decode("latin-1").lower()):
            raise Forbidden(
                f"The web page at {brief(origin.decode('latin-1'))} may not call this server. "
                "To allow it, add that origin to cors_origins."
            )

    def _is_own_page(self, headers: dict[bytes, bytes], origin: str) -> bool:
        """Whether the page came from this server, as /ui does."""
        try:
            url = urlsplit(origin)
        except ValueError:
            return False
        has_our_host = url.netloc.encode() == headers.get(b"host", b"-").rstrip().lower()
        if url.scheme == "https":  # a proxy in front may have changed the Host header
            return has_our_host or headers.get(b"sec-fetch-site") == b"same-origin"
        # Whoever owns a DNS name can point it at this machine after their page has loaded. A key stops that.
        name = url.hostname or ""
        is_our_name = name in self._own_names or name.endswith(".localhost") or _is_address(name)
        return has_our_host and (is_our_name or self.api_key is not None)


def preflight_reply(exchange: Exchange) -> Reply | None:
    """The answer to a browser that asks whether an allowed page may call. None for any other request."""
    if not _is_preflight(exchange):
        return None
    return Reply(200, _PREFLIGHT_LINES % exchange.headers.get(b"access-control-request-headers", b"*"), b"")


def _is_preflight(exchange: Exchange) -> bool:
    is_asking = exchange.method == b"OPTIONS" and b"access-control-request-method" in exchange.headers
    return is_asking and bool(exchange.cors_lines) and not _has_body(exchange)


def _is_another_sites_fetch(exchange: Exchange) -> bool:
    """Following a link, as to /docs, is not a fetch."""
    headers = exchange.headers
    follows_link = exchange.method == b"GET" and headers.get(b"sec-fetch-mode") == b"navigate"
    return headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not follows_link


def is_probe(exchange: Exchange) -> bool:
    return exchange.url.partition(b"?")[0] in _OPEN_PATHS and not _has_body(exchange)


def _has_body(exchange: Exchange) -> bool:
    """What needs no key must have none, or anyone could use up max_buffered_bytes."""
    return b"transfer-encoding" in exchange.headers or int(exchange.headers.get(b"content-length", 0)) > 0


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
