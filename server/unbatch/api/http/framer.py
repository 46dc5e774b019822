"""One llhttp parser for a whole server, for requests that arrive in one piece.

It carries nothing over from one request to the next, so all connections can use it, which keeps it in the
processor's cache. It reports no headers, and its callbacks run no Python.
"""

from functools import partial

import httptools

_BEGUN, _ENDED = b"begun", b"ended"


class Framer:
    def __init__(self) -> None:
        self._events: list[bytes] = []
        self.on_message_begin = partial(self._events.append, _BEGUN)
        self.on_body = self._events.append
        self.on_message_complete = partial(self._events.append, _ENDED)
        self._parse = httptools.HttpRequestParser(self).feed_data

    def body_of(self, data: bytes) -> bytes:
        """Empty unless `data` is exactly one valid request with a body. It must not ask to close."""
        events = self._events
        try:
            self._parse(data)
            if len(events) == 3 and events[2] is _ENDED:
                return events[1]
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            pass
        finally:
            events.clear()
        self._parse = httptools.HttpRequestParser(self).feed_data  # the old one may be part way through
        return b""
