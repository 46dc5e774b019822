"""Turns one connection's bytes into exchanges, within the limits. llhttp finds where each begins and ends."""

import secrets
from collections.abc import Callable

import httptools

from unbatch.api.http.body import BodyBuffer
from unbatch.api.http.exchange import Exchange
from unbatch.api.http.site import Site
from unbatch.core.rendezvous import new_id
from unbatch_client.errors import InvalidArgument, TooLarge, UnbatchError
from unbatch_client.wire.codec import Buffer

_LABEL = secrets.token_hex(4).encode() + b"-%x"
_MAX_LABEL_BYTES = 128
_VISIBLE_ASCII = bytes(range(33, 127))
_MAX_REPEATED_HEADERS = 100
# A request with none of these needs no second look.
_RARE_HEADERS = frozenset({b"origin", b"sec-fetch-site", b"transfer-encoding", b"expect", b"upgrade"})


class HeadersTooLarge(TooLarge):
    status = 431


class RequestReader:
    """The methods named on_* are llhttp's callbacks."""

    def __init__(self, site: Site, on_request: Callable[[Exchange], None]) -> None:
        self.started_at = 0.0  # of the request being read, or 0 between requests
        self.exchange: Exchange | None = None  # from the end of its head to the end of its body
        self.body: BodyBuffer | None = None
        self.wants_continue = False
        self._site = site
        self._on_request = on_request
        self._max_header_bytes = site.settings.max_header_bytes
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._repeats = 0
        self._pieces: list[bytes] = []  # of the body, from the current read
        self.on_body = self._pieces.append
        self._now = 0.0
        self._read_bytes = 0  # in the current read
        self._earlier_bytes = 0  # in earlier reads that held some of this head, or nothing but framing
        self._has_passed_boundary = False  # the current read held the end of a head or of a request
        self._is_in_place = False  # the current read went straight into `body`
        self._parser = httptools.HttpRequestParser(self)

    def feed(self, data: Buffer, now: float) -> None:
        """Raises an UnbatchError if the connection can't go on."""
        self._now, self._read_bytes, self._has_passed_boundary = now, len(data), False
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserCallbackError as error:
            raise error.__context__ or error from None
        except httptools.HttpParserError as error:
            raise InvalidArgument(f"The request is not valid HTTP: {error}.") from None
        if self.started_at:
            self._after_partial_read()

    def feed_in_place(self, data: memoryview, now: float) -> None:
        """Like `feed`, for bytes that were read into `body.space()`."""
        self._is_in_place = True
        try:
            self.feed(data, now)
        finally:
            self._is_in_place = False

    def abandon(self) -> Exchange:
        """Frees the unfinished request, and returns what is known of it. Feed nothing more after this."""
        exchange = self.exchange or self._new_exchange(b"", {})
        self._site.budget.release(exchange)
        self.started_at, self.exchange, self.body, self.wants_continue = 0.0, None, None, False
        self._pieces.clear()
        self._headers = {}
        return exchange

    def close(self) -> None:
        self.abandon()
        del self._parser, self._on_request  # they refer back to us

    def on_message_begin(self) -> None:
        self.started_at = self._now

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._headers.setdefault(name.lower(), value) is not value:
            self._on_repeated_header(name.lower(), value)

    def on_headers_complete(self) -> None:
        site, headers = self._site, self._headers
        self.exchange = exchange = self._new_exchange(self._parser.get_method(), headers)
        if self._earlier_bytes or self._read_bytes > self._max_header_bytes:
            self._check_size(self._url, headers)
        self._url, self._headers, self._earlier_bytes, self._has_passed_boundary = b"", {}, 0, True
        # HTTP/1.0 could stay open only if the reply said so.
        exchange.keep_alive = self._parser.should_keep_alive() and (
            b"connection" not in headers or self._parser.get_http_version() == "1.1"
        )
        if site.access.api_key or not _RARE_HEADERS.isdisjoint(headers):
            self._check_rare_headers(exchange)

    def on_message_complete(self) -> None:
        exchange = self.exchange
        assert exchange
        if self._parser.should_upgrade():
            return  # llhttp has skipped the body, and `feed` is about to hear of it
        if self._headers:  # trailers, which are ignored
            self._check_size(b"", self._headers)
            self._headers = {}
        if self.body or self._read_bytes > self._site.budget.uncounted_body_bytes:
            exchange.body, self.body = self._keep_pieces(exchange).contents(), None
        else:
            exchange.body = b"".join(self._pieces)
            self._pieces.clear()
        self.started_at, self.exchange, self.wants_continue = 0.0, None, False
        self._earlier_bytes, self._repeats, self._has_passed_boundary = 0, 0, True
        self._on_request(exchange)

    def _new_exchange(self, method: bytes, headers: dict[bytes, bytes]) -> Exchange:
        id, label = new_id(), headers.get(b"x-request-id", b"").rstrip()
        if not 0 < len(label) <= _MAX_LABEL_BYTES or label.lstrip(_VISIBLE_ASCII):
            label = _LABEL % id
        path, _, query = self._url.partition(b"?")
        return Exchange(id, label, self.started_at, method, path, query, headers, b"")

    def _on_repeated_header(self, name: bytes, value: bytes) -> None:
        self._repeats += 1
        if self._repeats > _MAX_REPEATED_HEADERS:
            raise HeadersTooLarge(
                f"The request repeats header names more than {_MAX_REPEATED_HEADERS} times."
            )
        self._headers[name] += b", " + value

    def _check_rare_headers(self, exchange: Exchange) -> None:
        headers = exchange.headers
        self._site.access.check(exchange)
        if headers.get(b"transfer-encoding", b"chunked").rstrip().lower() != b"chunked":
            raise InvalidArgument("The only Transfer-Encoding supported is chunked.")
        self.wants_continue = b"expect" in headers and self._parser.get_http_version() == "1.1"

    def _check_size(self, url: bytes, headers: dict[bytes, bytes]) -> None:
        nbytes = len(url) + sum(len(name) + len(value) + len(b": \r\n") for name, value in headers.items())
        if nbytes > self._max_header_bytes:
            raise self._too_large()

    def _too_large(self) -> UnbatchError:
        return HeadersTooLarge(
            f"The URL and headers are longer than max_header_bytes ({self._max_header_bytes})."
        )

    def _after_partial_read(self) -> None:
        """The read ended inside a request."""
        exchange = self.exchange
        if exchange and not self.body:
            self._site.budget.check_body(int(exchange.headers.get(b"content-length", 0)))
        if exchange and self._pieces:
            self._keep_pieces(exchange)
            self._earlier_bytes = 0
            return
        # llhttp holds an unfinished header or trailer, and says nothing of it, so the reads are counted.
        # How much of a read came after a boundary isn't known.
        self._earlier_bytes += 1 if self._has_passed_boundary else self._read_bytes
        if self._earlier_bytes > self._max_header_bytes:
            raise self._too_large()

    def _keep_pieces(self, exchange: Exchange) -> BodyBuffer:
        self.body = body = self.body or BodyBuffer(exchange, self._site.budget)
        if self._is_in_place:
            body.count(self._read_bytes)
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
        start_line = b"%b %b?%b HTTP/%b\r\n" % (offer.method, offer.path, offer.query, version)
        lines = (b"%b: %b\r\n" % header for header in offer.headers.items() if header[0] != b"upgrade")
        self.exchange, self._parser = None, httptools.HttpRequestParser(self)
        self.feed(b"".join([start_line, *lines, b"\r\n", rest]), self._now)
