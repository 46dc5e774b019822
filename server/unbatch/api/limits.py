"""The checks that every request passes before any route sees it."""

import hmac
from collections import Counter

from unbatch.api.heads import Head
from unbatch.api.messages import HttpRequest
from unbatch.api.settings import ServerSettings
from unbatch_client.errors import TooLarge, Unauthenticated, Unavailable, UnbatchError

# Bodies up to this size are bounded by max_connections instead, so large ones can't crowd them out.
_SMALL_BODY_BYTES = 2**16
_OPEN_PATHS = (b"/v2/health/live", b"/v2/health/ready")


class HeadersTooLarge(TooLarge):
    status = 431


class UploadStalled(UnbatchError):
    status = 408


class Limits:
    def __init__(self, settings: ServerSettings) -> None:
        self.max_header_bytes = settings.max_header_bytes
        self.max_body_bytes = settings.max_body_bytes
        self.max_buffered_bytes = settings.max_buffered_bytes
        self.unchecked_body_bytes = min(_SMALL_BODY_BYTES, self.max_body_bytes)
        self.buffered_bytes = 0
        self.ran_out_of_room = False
        self.refusals_by_status: Counter[int] = Counter()
        self.api_key = settings.api_key.get_secret_value().strip().encode() if settings.api_key else None

    def check_key(self, head: Head) -> None:
        if self.api_key is None or _is_health_check(head):
            return
        scheme, _, token = head.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self.api_key):
            raise Unauthenticated("The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.")

    def headers_too_large(self) -> HeadersTooLarge:
        return HeadersTooLarge(
            f"The URL and headers are longer than max_header_bytes ({self.max_header_bytes})."
        )

    def check_body(self, nbytes: int) -> None:
        if nbytes > (limit := min(self.max_body_bytes, self.max_buffered_bytes)):
            name = "max_body_bytes" if limit == self.max_body_bytes else "max_buffered_bytes"
            raise TooLarge(f"The body has {nbytes} bytes or more, but {name} is {limit}. Split the request.")

    def reserve(self, request: HttpRequest, received_bytes: int) -> None:
        """Counts bytes as they arrive, so that merely declaring a large body takes no room."""
        extra = received_bytes - request.budgeted_bytes
        self.check_room(extra)
        self.buffered_bytes += extra
        request.budgeted_bytes = received_bytes

    def check_room(self, nbytes: int) -> None:
        if self.buffered_bytes + nbytes > self.max_buffered_bytes:
            self.ran_out_of_room = True
            raise Unavailable(
                f"The server is holding max_buffered_bytes ({self.max_buffered_bytes}) already."
            )

    def release(self, request: HttpRequest) -> None:
        self.buffered_bytes -= request.budgeted_bytes
        request.budgeted_bytes = 0


def _is_health_check(head: Head) -> bool:
    """It has no body, or anyone without the key could use up max_buffered_bytes."""
    return not head.content_length and head.url.partition(b"?")[0] in _OPEN_PATHS
