"""A whole HTTP request, and a whole reply. No route streams, so both paths deal only in these."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import msgspec

from unbatch.api.heads import Head
from unbatch_client.codec import Buffer
from unbatch_client.errors import UnbatchError

JSON_TYPE = b"content-type: application/json\r\n"
_ERROR_HEADERS = {401: b"www-authenticate: Bearer\r\n", 503: b"retry-after: 1\r\n"}


class HttpRequest(msgspec.Struct, gc=False):
    arrived_at: float
    head: Head
    id: bytes
    body: Buffer = b""
    is_decompressed: bool = False
    budgeted_bytes: int = 0  # its share of max_buffered_bytes


class Reply(msgspec.Struct, gc=False):
    status: int
    header_lines: bytes
    body: Sequence[Buffer]


class Cancellable(Protocol):
    def cancel(self) -> object: ...


Respond: TypeAlias = Callable[[Reply], None]


def error_reply(error: UnbatchError, message: object = None) -> Reply:
    """`message` replaces the usual {"error": text}, for a protocol that has its own form."""
    body = msgspec.json.encode(message or {"error": str(error)})
    return Reply(error.status, JSON_TYPE + _ERROR_HEADERS.get(error.status, b""), [body])
