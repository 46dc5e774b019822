"""Turns one connection's bytes into whole requests, within the limits."""

import itertools
import re
import secrets
from collections import deque

from unbatch.api.bodies import ChunkedBody, SizedBody
from unbatch.api.heads import BLANK_LINE, CHUNKED, Head, HeadParser, parse_head
from unbatch.api.limits import Limits
from unbatch.api.messages import HttpRequest
from unbatch_client.errors import UnbatchError

new_request_id = map((secrets.token_hex(4).encode() + b"-%x").__mod__, itertools.count(1)).__next__

_skip_line_ends = re.compile(rb"[\r\n]*").match
_NO_HEAD_YET = Head()


class RequestReader:
    def __init__(self, limits: Limits) -> None:
        self.complete: deque[HttpRequest] = deque()
        self.partial: HttpRequest | None = None
        self.wants_continue = False
        self._limits = limits
        self._small_bytes = min(limits.max_header_bytes, limits.unchecked_body_bytes)
        self._head_text = bytearray()
        self._head_parser: HeadParser | None = None  # only to refuse nonsense without waiting for its end
        self._body: SizedBody | None = None

    @property
    def body_bytes(self) -> int:
        return self._body.nbytes if self._body else 0

    def space_in_body(self) -> memoryview | None:
        return self._body.space() if self._body else None

    def read_if_simple(self, data: bytes, now: float) -> HttpRequest | None:
        """The usual case: `data` is one whole request that passes every check. If not, `feed` it."""
        if self.partial is None and len(data) <= self._small_bytes:
            text, blank_line, body = data.partition(BLANK_LINE)
            try:
                if text and blank_line and len(body) == (head := parse_head(text)).content_length:
                    if self._limits.api_key:
                        self._limits.check_key(head)
                    return HttpRequest(now, head, head.request_id or new_request_id(), body)
            except UnbatchError:
                pass
        return None

    def feed(self, data: bytes, now: float) -> None:
        """Raises an UnbatchError if the connection can't go on."""
        at = 0
        while at < len(data):
            at = self._body.feed(data, at) if self._body else self._feed_head(data, at, now)
            if self.partial and self._body and self._body.is_complete:
                self.partial.body = self._body.contents()
                self.complete.append(self.partial)
                self._start_afresh()

    def abandon_partial(self) -> HttpRequest | None:
        """Frees the unfinished request, if any, and returns it. Feed nothing more after this."""
        request = self.partial
        if request:
            self._limits.release(request)
        self._start_afresh()
        return request

    def close(self) -> None:
        self.abandon_partial()
        while self.complete:
            self._limits.release(self.complete.pop())

    def _feed_head(self, data: bytes, start: int, now: float) -> int:
        """Takes what is the head's from `data[start:]`, and returns where that ended."""
        if self.partial is None:
            start = _skip_line_ends(data, start).end()  # type: ignore[union-attr]
            if start == len(data):
                return start
            self.partial = HttpRequest(now, _NO_HEAD_YET, b"")
        limits, text, known_bytes = self._limits, self._head_text, len(self._head_text)
        blank_line = data.find(BLANK_LINE, start)
        piece = data[start : len(data) if blank_line < 0 else blank_line + len(BLANK_LINE)]
        text += piece
        length = text.find(BLANK_LINE, max(0, known_bytes - 3))  # it may straddle two reads
        if (len(text) if length < 0 else length) > limits.max_header_bytes:
            raise limits.headers_too_large()
        if length < 0:
            self._head_parser = self._head_parser or HeadParser()
            self._head_parser.feed(piece)
            return len(data)

        request = self.partial
        request.head = head = parse_head(bytes(text[:length]))
        request.id = head.request_id or new_request_id()
        limits.check_key(head)
        limits.check_body(head.content_length)
        is_chunked = head.content_length == CHUNKED
        self._body = (
            ChunkedBody(request, limits) if is_chunked else SizedBody(request, limits, head.content_length)
        )
        self.wants_continue = b"expect" in head.headers
        return start + length + len(BLANK_LINE) - known_bytes

    def _start_afresh(self) -> None:
        for part in (self._head_parser, self._body):
            if part:
                part.close()
        self.partial = self._head_parser = self._body = None
        self._head_text.clear()
        self.wants_continue = False
