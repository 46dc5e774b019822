"""A quick way to read the usual request: a small POST of JSON, with at most a key and an id of interest.

Being told of each header takes a tenth of such a request's time. So one pattern checks that the head holds
nothing else that matters, and llhttp frames the request without reporting headers. Whatever turns out to be
other than one whole request goes to the connection's RequestReader, from its first byte.
"""

import re
from functools import partial

import httptools

from unbatch.api.http.exchange import Exchange
from unbatch.api.http.heads import LABEL, OWN_LABEL, UNREAD_NAMES
from unbatch.api.http.reader import Owner, RequestReader
from unbatch.api.http.site import Site
from unbatch.core.rendezvous import new_id
from unbatch_client.errors import UnbatchError

_LENGTH_DIGITS = 4
# Each of these means the same as no header at all.
_DEFAULT_LINES = (
    rb"Content-Type: application/json\r",
    rb"Content-Length: \d{1,%d}+\r" % _LENGTH_DIGITS,
    rb"Accept: (?:\*/\*|application/json)\r",
    rb"Connection: keep-alive\r",
)
_IDLE_LINES = (rb"Host:.*+", *_DEFAULT_LINES, *(name + rb":.*+" for name in UNREAD_NAMES))
# Names are spelt in one of two ways, and listing both is quicker than ignoring case.
_SKIP = rb"(?:(?:%b)\n)*+" % b"|".join([*_IDLE_LINES, *map(bytes.lower, _IDLE_LINES)])
_START = rb"POST ([^ ]++) HTTP/1\.1\r\n"
_KEY_LINE = rb"[Aa]uthorization: ([!-~][ -~]*+)\r\n"
_ID_LINE = rb"[Xx]-[Rr]equest-[Ii][Dd]: (%b)\r\n" % LABEL.pattern
# An empty alternative is quicker than a question mark.
_match_head = re.compile(
    rb"%b%b(?:%b%b|)(?:%b%b|)\r\n" % (_START, _SKIP, _KEY_LINE, _SKIP, _ID_LINE, _SKIP)
).match

_BEGUN, _ENDED = b"begun", b"ended"


class Shortcut:
    def __init__(self, site: Site, owner: Owner, reader: RequestReader) -> None:
        self._owner = owner
        self._reader = reader
        self._turn = site.turn
        takes_any_length = site.budget.uncounted_body_bytes >= 10**_LENGTH_DIGITS
        self._max_bytes = reader.small_bytes if takes_any_length and not site.is_traced else 0
        self._waiting_head: re.Match[bytes] | None = None  # some clients write the body separately
        # llhttp's callbacks. They run no Python.
        self._events: list[bytes] = []
        self.on_message_begin = partial(self._events.append, _BEGUN)
        self.on_body = self._events.append
        self.on_message_complete = partial(self._events.append, _ENDED)
        self._parse = httptools.HttpRequestParser(self).feed_data

    def feed(self, data: bytes) -> None:
        reader, rules, events = self._reader, self._reader.rules, self._events
        head = self._waiting_head if reader.started_at else _match_head(data, 0, self._max_bytes)
        if not head or rules.is_closing:
            self._leave_to_reader(data)
            return
        now = self._turn.began_at or self._turn.begin()
        try:
            self._parse(data)
            if len(events) == 3 and events[2] is _ENDED and events[1][:2] == b'{"':
                id, (url, key, label) = new_id(), head.groups()
                headers = {b"authorization": key} if key else {}
                arrived_at = reader.started_at or now
                exchange = Exchange(id, label or OWN_LABEL % id, arrived_at, b"POST", url, headers, events[1])
                if rules.apply_to_plain:
                    rules.check(exchange)
                events.clear()
                reader.started_at, self._waiting_head = 0.0, None
                self._owner.on_request(exchange)
            elif len(events) == 1:
                reader.started_at, self._waiting_head = now, head
                self._owner.on_partial_read(len(data))
            else:
                self._leave_to_reader(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade, UnbatchError):
            self._leave_to_reader(data)  # which will come upon the same thing, and see to it

    def _leave_to_reader(self, data: bytes) -> None:
        if self._waiting_head:
            data, self._waiting_head = self._waiting_head.string + data, None
        if self._events:
            self._events.clear()
            self._parse = httptools.HttpRequestParser(self).feed_data
        self._reader.feed(data)
