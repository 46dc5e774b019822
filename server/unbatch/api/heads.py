"""A request's line and headers. llhttp parses them only once, as clients send the same over and over."""

import re
from functools import lru_cache

import httptools
import msgspec

from unbatch_client.codec import JSON_LENGTH_HEADER
from unbatch_client.errors import InvalidArgument, brief

BLANK_LINE = b"\r\n\r\n"
CHUNKED = -1  # in place of a content length

_JSON_LENGTH = JSON_LENGTH_HEADER.lower().encode()
_TIMEOUT = b"timeout-micros"
_is_plain_id = re.compile(rb"[!-~]{1,128}").fullmatch


class Head(msgspec.Struct, frozen=True, gc=False):
    """Requests share one of these, so nothing in it may be changed."""

    method: bytes = b""
    url: bytes = b""
    headers: dict[bytes, bytes] = {}  # by lower-case name
    keep_alive: bool = False
    content_length: int = 0
    content_encoding: bytes | None = None
    request_id: bytes | None = None
    json_length: int | None = None
    timeout_micros: int | None = None
    fault: str | None = None  # in one of the last two, which matter only to inference


class HeadParser:
    def __init__(self) -> None:
        self._url = b""
        self._headers: dict[bytes, bytes] = {}
        self._head: Head | None = None
        self._parser = httptools.HttpRequestParser(self)

    def feed(self, data: bytes) -> Head | None:
        """The head, once it is complete. Raises as soon as the bytes can't be the start of one."""
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            pass  # Java and curl offer HTTP/2 on an ordinary POST, and an offer may be ignored
        except httptools.HttpParserError as error:
            raise not_http(error) from None
        return self._head

    def close(self) -> None:
        del self._parser  # it refers back to us

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value.rstrip()

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        numbers, fault = {}, None
        for name in headers.keys() & (_JSON_LENGTH, _TIMEOUT):
            if headers[name].isdigit() and len(headers[name]) <= 20:
                numbers[name] = int(headers[name])
            else:
                given = brief(headers[name].decode("latin-1"))
                fault = (
                    f"The header {name.decode().title()} is {given}, but must be a whole number, 0 or more."
                )
        request_id = headers.get(b"x-request-id")
        self._head = Head(
            parser.get_method(),
            self._url,
            headers,
            parser.should_keep_alive()
            and (b"connection" not in headers or parser.get_http_version() == "1.1"),
            CHUNKED if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0)),
            headers.get(b"content-encoding"),
            request_id if request_id and _is_plain_id(request_id) else None,
            numbers.get(_JSON_LENGTH),
            numbers.get(_TIMEOUT),
            fault,
        )


@lru_cache(maxsize=256)
def parse_head(text: bytes) -> Head:
    """`text` runs up to the blank line, and doesn't include it."""
    parser = HeadParser()
    try:
        head = parser.feed(text + BLANK_LINE)
    finally:
        parser.close()
    if head is None or head.method == b"CONNECT":
        raise InvalidArgument("This server speaks only HTTP/1.1, and is not a proxy.")
    if head.content_length == CHUNKED and head.headers[b"transfer-encoding"].lower() != b"chunked":
        raise InvalidArgument("The only Transfer-Encoding supported is chunked.")
    return head


def not_http(error: httptools.HttpParserError) -> InvalidArgument:
    return InvalidArgument(f"The request is not valid HTTP: {error}.")
