"""An exchange's reply is in HTTP's terms. These turn it into gRPC's."""

import msgspec
from grpc import StatusCode

from unbatch.api.grpc.transport import Metadata
from unbatch.api.http.messages import Body

_CODES = {
    200: StatusCode.OK,
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    408: StatusCode.DEADLINE_EXCEEDED,
    409: StatusCode.FAILED_PRECONDITION,
    413: StatusCode.RESOURCE_EXHAUSTED,
    499: StatusCode.CANCELLED,
    501: StatusCode.UNIMPLEMENTED,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}
# The text travels percent-encoded in a header. If that is too long, the client loses the code too.
_MAX_TEXT_BYTES = 1500
_ONLY_FOR_HTTP = (b"content-type", b"retry-after", b"www-authenticate")


def joined(body: Body) -> bytes:
    return body if isinstance(body, bytes) else b"".join(body)


def status_code(http_status: int) -> StatusCode:
    return _CODES.get(http_status, StatusCode.INTERNAL)


def error_status(http_status: int, body: Body) -> tuple[StatusCode, str]:
    text: bytes = msgspec.json.decode(joined(body))["error"].encode()
    cut = text[:_MAX_TEXT_BYTES].decode(errors="ignore") + ("..." if len(text) > _MAX_TEXT_BYTES else "")
    return status_code(http_status), cut


def trailers(request_id: bytes, header_lines: bytes) -> Metadata:
    lines = [line.partition(b": ") for line in header_lines.lower().splitlines()]
    return [
        (b"x-request-id", request_id),
        *[(name, value) for name, _, value in lines if name not in _ONLY_FOR_HTTP],
    ]
