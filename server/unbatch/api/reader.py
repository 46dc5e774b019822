"""Turns one connection's bytes into whole requests, within the limits. llhttp does the parsing."""

import itertools
import re
import secrets
from collections import deque

import httptools

from unbatch.api.limits import Limits
from unbatch.api.messages import HttpRequest
from unbatch_client.errors import InvalidArgument, UnbatchError

_ID_FORMAT = secrets.token_hex(4).encode() + b"-%x"
_ids = itertools.count(1)
_is_plain_id = re.compile(rb"[!-~]{1,128}").fullmatch
_NO_REQUEST = HttpRequest(0)


def new_request_id() -> bytes:
    return _ID_FORMAT % next(_ids)


class RequestReader:
    def __init__(self, limits: Limits) -> None:
        self.complete: deque[HttpRequest] = deque()
        self.partial: HttpRequest | None = None
        self.wants_continue = False
        self.body_bytes = 0
        self._limits = limits
        self._now = 0.0
        self._request = _NO_REQUEST
        self._head_bytes = 0
        self._bytes_without_body = 0
        self._long_body: bytearray | None = None
        self._start_parser()

    def feed(self, data: bytes, now: float) -> None:
        """Raises an UnbatchError if the connection can't go on."""
        self._now = now
        self._bytes_without_body += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, UnbatchError):
                raise error.__context__ from None
            raise InvalidArgument(f"The request is not valid HTTP: {error}.") from None
        # The parser holds back an unfinished header, so the callbacks can't count that.
        if self._bytes_without_body > self._limits.max_header_bytes:
            raise self._limits.headers_too_large()

    def abandon_partial(self) -> HttpRequest | None:
        """Frees the unfinished request, if any, and returns its head. Feed nothing more after this."""
        request = self.partial
        if request:
            self._limits.release(request)
            request.body = b""
        self.partial = self._long_body = None
        self.wants_continue = False
        return request

    def close(self) -> None:
        self.abandon_partial()
        while self.complete:
            self._limits.release(self.complete.pop())
        del self._parser  # it refers back to us

    def on_message_begin(self) -> None:
        self.partial = self._request = HttpRequest(self._now)
        self._head_bytes = self._bytes_without_body = self.body_bytes = 0

    def on_url(self, url: bytes) -> None:
        self._request.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_bytes += len(name) + len(value) + 4
        if not self._request.method:
            self._request.headers[name.lower()] = value
        elif self._head_bytes > self._limits.max_header_bytes:  # a trailer, which nothing reads
            raise self._limits.headers_too_large()

    def on_headers_complete(self) -> None:
        request, limits = self._request, self._limits
        headers = request.headers
        given_id = headers.get(b"x-request-id")
        request.id = given_id if given_id and _is_plain_id(given_id) else new_request_id()
        request.method = self._parser.get_method()
        request.keep_alive = self._parser.should_keep_alive() and (
            b"connection" not in headers or self._parser.get_http_version() == "1.1"
        )
        self._bytes_without_body = 0
        if self._head_bytes + len(request.url) > limits.max_header_bytes:
            raise limits.headers_too_large()
        if limits.api_key:
            limits.check_key(request)
        declared_bytes = int(headers.get(b"content-length", 0))
        if declared_bytes > limits.unchecked_body_bytes:
            limits.check_body(declared_bytes)
        self.wants_continue = b"expect" in headers

    def on_body(self, chunk: bytes) -> None:
        request = self._request
        self._bytes_without_body = 0
        self.body_bytes += len(chunk)
        if self.body_bytes > self._limits.unchecked_body_bytes:
            self._limits.check_body(self.body_bytes)
            self._limits.reserve(request, self.body_bytes)
        if not request.body:
            request.body = chunk
        elif self._long_body is None:
            self._long_body = bytearray(request.body) + chunk
        else:
            self._long_body += chunk

    def on_message_complete(self) -> None:
        if self._long_body is not None:
            self._request.body, self._long_body = memoryview(self._long_body), None
        self.complete.append(self._request)
        self._request = _NO_REQUEST  # an idle connection must not keep its last body
        self.partial = None
        self.wants_continue = False

    def _start_parser(self) -> None:
        self._parser = httptools.HttpRequestParser(self)
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)  # still answer the first

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java and curl offer HTTP/2 on an ordinary POST, and the parser then skips its body."""
        request = self.complete.pop()
        if request.headers.pop(b"upgrade", None) is None or self.complete:
            raise InvalidArgument("This server speaks only HTTP/1.1, and is not a proxy.")
        lines = [b"%b %b HTTP/1.1" % (request.method, request.url), *map(b": ".join, request.headers.items())]
        self._start_parser()
        self.feed(b"\r\n".join([*lines, b"", rest]), self._now)
