"""Turns one connection's bytes into exchanges, within the limits. llhttp finds where each begins and ends."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import httptools

from unbatch.api.http.body import BodyBuffer
from unbatch.api.http.exchange import Exchange
from unbatch.api.http.heads import (
    LABEL,
    MAX_REPEATED_HEADERS,
    OWN_LABEL,
    RARE_HEADERS,
    UNREAD_HEADERS,
    HeadersTooLarge,
    HeadRules,
)
from unbatch.api.http.site import Site
from unbatch.core.rendezvous import new_id
from unbatch_client.errors import InvalidArgument, UnbatchError
from unbatch_client.wire.codec import Buffer


class Owner(Protocol):
    def on_request(self, exchange: Exchange) -> None: ...

    def on_partial_read(self, nbytes: int) -> None:
        """A read of so many bytes ended inside a request."""

    def on_bad_request(self, error: UnbatchError) -> None:
        """The connection can't go on."""


class RequestReader:
    """The methods named on_* are llhttp's callbacks."""

    def __init__(self, site: Site, owner: Owner) -> None:
        self.rules = HeadRules(site)
        self.started_at = 0.0  # of a request that an earlier read left unfinished, or else 0
        self.exchange: Exchange | None = None  # from the end of its head to the end of its body
        self.body: BodyBuffer | None = None
        self.wants_continue = False
        self._owner = owner
        self._budget = site.budget
        self._turn = site.turn
        # These callbacks run no Python. The first part of a URL is empty, and says that a request has begun.
        self._url_parts: list[bytes] = []
        self.on_message_begin = partial(self._url_parts.append, b"")
        self.on_url = self._url_parts.append
        self._headers: dict[bytes, bytes] = {}
        if site.is_traced:
            self.on_header = self._keep_header  # type: ignore[method-assign]
        self._repeats = 0
        self._pieces: list[bytes] = []  # of the body, from the current read
        self.on_body = self._pieces.append
        # While all the reads that hold a request are within every limit, its parts need no measuring.
        self.small_bytes = self._room_bytes = min(self.rules.max_bytes, site.budget.uncounted_body_bytes)
        self._is_small = True
        self._bytes_without_body = 0
        self._parse: Callable[[Buffer], None]
        self._start_parser()

    @property
    def http_version(self) -> str:
        """Of the latest request that it read."""
        return self._parser.get_http_version()

    def feed(self, data: Buffer) -> None:
        if not self._turn.began_at:
            self._turn.begin()
        self._is_small = len(data) <= self._room_bytes
        try:
            try:
                self._parse(data)
            except httptools.HttpParserUpgrade as upgrade:
                self._decline_upgrades(memoryview(data)[upgrade.args[0] :])
            if self.exchange or self._url_parts:
                self._after_partial_read(data)
        except (httptools.HttpParserError, UnbatchError) as error:
            cause = error.__context__ if isinstance(error, httptools.HttpParserCallbackError) else error
            invalid = InvalidArgument(f"The request is not valid HTTP: {cause}.")
            self._owner.on_bad_request(cause if isinstance(cause, UnbatchError) else invalid)

    def count_in_place(self, nbytes: int) -> None:
        """For bytes that were read into `body.space()`. llhttp isn't shown them, as it would copy them."""
        assert self.body
        self._turn.begin()
        try:
            self.body.count(nbytes)
        except UnbatchError as error:
            self._owner.on_bad_request(error)
            return
        if self.body.nbytes < self.body.declared_bytes:
            self._owner.on_partial_read(nbytes)
        else:
            self.on_message_complete()
            self._start_parser()  # the old one is still waiting for those bytes

    def stop(self) -> Exchange:
        """Frees the unfinished request, and returns what is known of it. Any more bytes are dropped."""
        id = new_id()
        exchange = self.exchange or Exchange(id, OWN_LABEL % id, self._turn.began_at, b"", b"", {})
        self._budget.release(exchange)
        self.started_at, self.exchange, self.body, self.wants_continue = 0.0, None, None, False
        self._headers, self._parse = {}, _drop
        self.rules.close_after_next()  # which also closes the shortcut
        self._url_parts.clear()
        self._pieces.clear()
        return exchange

    def close(self) -> None:
        self.stop()
        del self._parser, self._owner  # they refer back to us

    def on_header(self, name: bytes, value: bytes) -> None:
        if name in UNREAD_HEADERS and self._is_small:
            return
        if self._headers.setdefault(name.lower(), value) is not value:
            self._join_header(name.lower(), value)

    def on_headers_complete(self) -> None:
        headers, parser, id = self._headers, self._parser, new_id()
        label = headers.get(b"x-request-id")
        if not (label and LABEL.fullmatch(label)):
            label = OWN_LABEL % id
        method, arrived_at = parser.get_method(), self.started_at or self._turn.began_at
        self.exchange = exchange = Exchange(id, label, arrived_at, method, b"".join(self._url_parts), headers)
        self._headers = {}
        self._url_parts.clear()
        # HTTP/1.0 could stay open only if the reply said so.
        if not parser.should_keep_alive() or (
            b"connection" in headers and parser.get_http_version() != "1.1"
        ):
            exchange.is_plain, exchange.is_last = False, True
        if not (self._is_small and method == b"POST" and RARE_HEADERS.isdisjoint(headers)):
            exchange.is_plain = False
            self.rules.check_size(exchange.url, headers)
            self.rules.check(exchange)
            self.wants_continue = b"expect" in headers and parser.get_http_version() == "1.1"
        elif self.rules.apply_to_plain:
            self.rules.check(exchange)

    def on_message_complete(self) -> None:
        exchange = self.exchange
        assert exchange
        if exchange.is_plain and self._is_small and not self.body:
            exchange.body = b"".join(self._pieces)
            self._pieces.clear()
        elif self._parser.should_upgrade():
            return  # llhttp has skipped the body, and `feed` is about to hear of it
        else:
            self.rules.check_size(b"", self._headers)  # trailers, which are ignored
            exchange.body = self._keep_pieces(exchange).contents() if self._pieces or self.body else b""
            self.body, self._headers, self.wants_continue = None, {}, False
        if self.started_at or self._repeats:
            self.started_at, self._room_bytes, self._repeats = 0.0, self.small_bytes, 0
        self.exchange = None
        self._owner.on_request(exchange)

    def _start_parser(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._parse = self._parser.feed_data

    def _keep_header(self, name: bytes, value: bytes) -> None:
        if self._headers.setdefault(name.lower(), value) is not value:
            self._join_header(name.lower(), value)

    def _join_header(self, name: bytes, value: bytes) -> None:
        """Lines with the same name are one list."""
        self._repeats += 1
        if self._repeats > MAX_REPEATED_HEADERS:
            raise HeadersTooLarge(f"The request repeats header names over {MAX_REPEATED_HEADERS} times.")
        self._headers[name] += b", " + value

    def _after_partial_read(self, data: Buffer) -> None:
        exchange, is_first = self.exchange, not self.started_at
        self.started_at = self.started_at or self._turn.began_at
        self._room_bytes -= len(data)
        if exchange and not self.body:
            self._budget.check_body(int(exchange.headers.get(b"content-length", 0)))
        # llhttp holds an unfinished header or trailer and says nothing of it, so the reads are counted.
        # The first may have been mostly other requests, so only its last line counts.
        if exchange and self._pieces:
            self._keep_pieces(exchange)
            self._bytes_without_body = 0
        elif is_first:
            self._bytes_without_body = len(data) - 1 - bytes(data).rfind(b"\n")
        else:
            self._bytes_without_body += len(data)
        self.rules.check_bytes(self._bytes_without_body)
        self._owner.on_partial_read(len(data))

    def _keep_pieces(self, exchange: Exchange) -> BodyBuffer:
        self.body = body = self.body or BodyBuffer(exchange, self._budget)
        if self._pieces:
            body.append(b"".join(self._pieces))
            self._pieces.clear()
        return body

    def _decline_upgrades(self, rest: memoryview) -> None:
        """Java and curl offer HTTP/2 on an ordinary POST. llhttp reads the body only without the offer."""
        while (offer := self.exchange) and offer.method != b"CONNECT":
            start_line = b"%b %b HTTP/%b\r\n" % (
                offer.method,
                offer.url,
                self._parser.get_http_version().encode(),
            )
            lines = (b"%b: %b\r\n" % header for header in offer.headers.items() if header[0] != b"upgrade")
            self._start_parser()
            self._parse(b"".join([start_line, *lines, b"\r\n"]))
            try:
                return self._parse(rest)
            except httptools.HttpParserUpgrade as upgrade:  # the next request makes the offer too
                rest = rest[upgrade.args[0] :]
        raise InvalidArgument("This server speaks only HTTP/1.1, and is not a proxy.")


def _drop(data: Buffer) -> None:
    pass
