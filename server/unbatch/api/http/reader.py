"""Turns one connection's bytes into exchanges, within the limits. llhttp finds where each begins and ends."""

import secrets
from collections.abc import Callable

import httptools

from unbatch.api.http.access import is_probe
from unbatch.api.http.body import BodyBuffer
from unbatch.api.http.exchange import Exchange
from unbatch.api.http.site import Site
from unbatch.core.rendezvous import new_id
from unbatch_client.errors import InvalidArgument, TooLarge, UnbatchError
from unbatch_client.wire.codec import Buffer

_LABEL = secrets.token_hex(4).encode() + b"-%x"
_MAX_LABEL_BYTES = 128
_SPACE, _TAB = b" \t"
_MAX_REPEATED_HEADERS = 100
# A small request with none of these needs no second look.
_RARE_HEADERS = frozenset(
    {b"origin", b"sec-fetch-site", b"transfer-encoding", b"expect", b"upgrade", b"content-encoding"}
)
# Clients and proxies send these with every request, and nothing reads them. Keeping them takes time.
_UNREAD_NAMES = (
    b"Accept-Encoding Accept-Language Content-Type User-Agent Traceparent Tracestate Baggage Via "
    b"Forwarded X-Forwarded-For X-Forwarded-Host X-Forwarded-Port X-Forwarded-Proto X-Real-Ip"
)
_UNREAD_HEADERS = frozenset(_UNREAD_NAMES.split() + _UNREAD_NAMES.lower().split())


class HeadersTooLarge(TooLarge):
    status = 431


class RequestReader:
    """The methods named on_* are llhttp's callbacks."""

    def __init__(self, site: Site, on_request: Callable[[Exchange], None]) -> None:
        self.started_at = 0.0  # of a request that an earlier read left unfinished, or else 0
        self.exchange: Exchange | None = None  # from the end of its head to the end of its body
        self.body: BodyBuffer | None = None
        self.wants_continue = False
        self.is_closing = False  # the next request is the last
        self.no_room: UnbatchError | None = None  # for any request but a health probe
        self._site = site
        self._on_request = on_request
        self._max_header_bytes = site.settings.max_header_bytes
        self._checks_every_head = site.access.api_key is not None
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._repeats = 0
        self._pieces: list[bytes] = []  # of the body, from the current read
        self.on_body = self._pieces.append
        self._now = 0.0
        # While all the reads that hold this request are within every limit, its parts need no measuring.
        self._small_bytes = min(self._max_header_bytes, site.budget.uncounted_body_bytes)
        self._read_bytes = 0
        self._is_small = True
        self._bytes_without_body = 0
        self._is_in_place = False  # the current read went straight into `body`
        self._parser = httptools.HttpRequestParser(self)

    def feed(self, data: Buffer, now: float) -> None:
        """Raises an UnbatchError if the connection can't go on."""
        self._now = now
        self._read_bytes += len(data)
        self._is_small = self._read_bytes <= self._small_bytes
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
            return
        except httptools.HttpParserCallbackError as error:
            raise error.__context__ or error from None
        except httptools.HttpParserError as error:
            raise InvalidArgument(f"The request is not valid HTTP: {error}.") from None
        if self.exchange or self._url:
            self._after_partial_read(data)
        else:
            self._read_bytes = 0

    def feed_in_place(self, data: memoryview, now: float) -> None:
        """Like `feed`, for bytes that were read into `body.space()`."""
        self._is_in_place = True
        try:
            self.feed(data, now)
        finally:
            self._is_in_place = False

    def allow_only_probes(self, refusal: UnbatchError) -> None:
        self.no_room, self._checks_every_head = refusal, True

    def abandon(self) -> Exchange:
        """Frees the unfinished request, and returns what is known of it. Feed nothing more after this."""
        id = new_id()
        exchange = self.exchange or Exchange(id, _LABEL % id, self._now, b"", b"", {})
        self._site.budget.release(exchange)
        self.started_at, self.exchange, self.body, self.wants_continue = 0.0, None, None, False
        self._pieces.clear()
        self._headers = {}
        return exchange

    def close(self) -> None:
        self.abandon()
        del self._parser, self._on_request  # they refer back to us

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if name in _UNREAD_HEADERS and self._is_small:
            return
        if self._headers.setdefault(name.lower(), value) is not value:
            self._join_header(name.lower(), value)

    def on_headers_complete(self) -> None:
        headers, parser, id = self._headers, self._parser, new_id()
        label = headers.get(b"x-request-id")
        # llhttp has refused the other control characters.
        if (
            not label
            or len(label) > _MAX_LABEL_BYTES
            or not label.isascii()
            or _SPACE in label
            or _TAB in label
        ):
            label = _LABEL % id
        method = parser.get_method()
        self.exchange = exchange = Exchange(
            id, label, self.started_at or self._now, method, self._url, headers
        )
        self._url, self._headers = b"", {}
        # HTTP/1.0 could stay open only if the reply said so.
        if (
            self.is_closing
            or not parser.should_keep_alive()
            or (b"connection" in headers and parser.get_http_version() != "1.1")
        ):
            exchange.is_plain, exchange.is_last = False, True
        if method != b"POST" or not self._is_small or not _RARE_HEADERS.isdisjoint(headers):
            self._check_head(exchange)
        elif self._checks_every_head:
            self._check_access(exchange)

    def on_message_complete(self) -> None:
        exchange = self.exchange
        assert exchange
        if exchange.is_plain and self._is_small and not self.body:
            exchange.body = b"".join(self._pieces)
            self._pieces.clear()
        elif self._parser.should_upgrade():
            return  # llhttp has skipped the body, and `feed` is about to hear of it
        else:
            self._check_size(b"", self._headers)  # trailers, which are ignored
            exchange.body = self._keep_pieces(exchange).contents() if self._pieces or self.body else b""
            self.body, self._headers, self.wants_continue = None, {}, False
        self.started_at, self.exchange, self._repeats = 0.0, None, 0
        self._on_request(exchange)

    def _join_header(self, name: bytes, value: bytes) -> None:
        """Lines with the same name are one list."""
        self._repeats += 1
        if self._repeats > _MAX_REPEATED_HEADERS:
            raise HeadersTooLarge(f"The request repeats header names over {_MAX_REPEATED_HEADERS} times.")
        self._headers[name] += b", " + value

    def _check_head(self, exchange: Exchange) -> None:
        headers, exchange.is_plain = exchange.headers, False
        if self._read_bytes > self._max_header_bytes:
            self._check_size(exchange.url, headers)
        self._check_access(exchange)
        if headers.get(b"transfer-encoding", b"chunked").rstrip().lower() != b"chunked":
            raise InvalidArgument("The only Transfer-Encoding supported is chunked.")
        self.wants_continue = b"expect" in headers and self._parser.get_http_version() == "1.1"

    def _check_access(self, exchange: Exchange) -> None:
        if self.no_room and not is_probe(exchange):
            raise self.no_room
        self._site.access.check(exchange)

    def _check_size(self, url: bytes, headers: dict[bytes, bytes]) -> None:
        nbytes = len(url) + sum(len(name) + len(value) + len(b": \r\n") for name, value in headers.items())
        if nbytes > self._max_header_bytes:
            raise self._too_large()

    def _too_large(self) -> UnbatchError:
        return HeadersTooLarge(
            f"The URL and headers are longer than max_header_bytes ({self._max_header_bytes})."
        )

    def _after_partial_read(self, data: Buffer) -> None:
        """The read ended inside a request."""
        exchange, is_first = self.exchange, not self.started_at
        self.started_at = self.started_at or self._now
        if exchange and not self.body:
            self._site.budget.check_body(int(exchange.headers.get(b"content-length", 0)))
        # llhttp holds an unfinished header or trailer and says nothing of it, so the reads are counted.
        # The first may have been mostly other requests, so only its last line counts.
        if exchange and self._pieces:
            self._keep_pieces(exchange)
            self._bytes_without_body = 0
        elif is_first:
            self._bytes_without_body = len(bytes(data).rpartition(b"\n")[2])
        else:
            self._bytes_without_body += len(data)
        if self._bytes_without_body > self._max_header_bytes:
            raise self._too_large()

    def _keep_pieces(self, exchange: Exchange) -> BodyBuffer:
        self.body = body = self.body or BodyBuffer(exchange, self._site.budget)
        if self._is_in_place:
            body.count(sum(map(len, self._pieces)))
        else:
            body.append(b"".join(self._pieces))
        self._pieces.clear()
        return body

    def _decline_upgrade(self, rest: Buffer) -> None:
        """Java and curl offer HTTP/2 on an ordinary POST. llhttp reads the body only without the offer."""
        offer = self.exchange
        if not offer or offer.method == b"CONNECT":
            raise InvalidArgument("This server speaks only HTTP/1.1, and is not a proxy.")
        version = self._parser.get_http_version().encode()
        start_line = b"%b %b HTTP/%b\r\n" % (offer.method, offer.url, version)
        lines = (b"%b: %b\r\n" % header for header in offer.headers.items() if header[0] != b"upgrade")
        self.exchange, self._parser = None, httptools.HttpRequestParser(self)
        self.feed(b"".join([start_line, *lines, b"\r\n", rest]), self._now)
