"""A whole HTTP request, and a whole reply."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote

import httptools
import msgspec

from unbatch_client.errors import InvalidArgument, UnbatchError, brief
from unbatch_client.wire.codec import Buffer

Body: TypeAlias = bytes | list[Buffer]  # a large one comes in parts, which are never joined

JSON_TYPE = b"content-type: application/json\r\n"
_ERROR_HEADERS = {401: b"www-authenticate: Bearer\r\n", 503: b"retry-after: 1\r\n"}


class HttpRequest(msgspec.Struct, gc=False):
    id: int  # unique in this process
    label: bytes  # its X-Request-Id: the caller's own, or one made for it
    arrived_at: float  # when its first byte was read
    method: bytes
    url: bytes
    headers: dict[bytes, bytes]  # by lower-case name
    body: Buffer = b""
    query: bytes = b""  # the router parts it from `url`

    def header_number(self, name: bytes) -> int | None:
        if name not in self.headers:
            return None
        value = self.headers[name].rstrip()
        if not value.isdigit() or len(value) > 20:
            raise InvalidArgument(
                f"The header {name.decode().title()} is {brief(value.decode('latin-1'))}, "
                "but must be a whole number, 0 or more."
            )
        return int(value)


class Reply(NamedTuple):
    status: int
    header_lines: bytes
    body: Body


class Replies(NamedTuple):
    """Successful replies to several requests, in order."""

    header_lines: Sequence[bytes]
    bodies: Sequence[Body]


def json_replies(bodies: Sequence[Body]) -> Replies:
    return Replies([JSON_TYPE] * len(bodies), bodies)


def decoded_path(request: HttpRequest) -> str:
    """The path without its percent-encoding, or the scheme and host that a proxy may put before it."""
    path = request.url.partition(b"?")[0]
    if not path.startswith(b"/"):
        try:
            path = httptools.parse_url(path).path or b"/"
        except httptools.HttpParserInvalidURLError:
            raise InvalidArgument("The URL is not valid.") from None
    return unquote(path.decode(errors="replace"))


def error_reply(error: UnbatchError, message: object = None) -> Reply:
    """`message` replaces the usual {"error": text}, for a protocol that has its own form."""
    body = msgspec.json.encode(message or {"error": str(error)})
    return Reply(error.status, JSON_TYPE + _ERROR_HEADERS.get(error.status, b""), body)
