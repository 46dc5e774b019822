"""A quick way to read the usual request: a small POST of JSON, with at most a key and an id of interest.

Being told of each header takes a tenth of such a request's time. So one pattern checks that the head holds
nothing else that matters, and the site's Framer finds the body. Whatever turns out to be
other than one whole request goes to the connection's RequestReader, from its first byte.
"""

import re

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
_START = rb"POST ([!-~]++) HTTP/1\.1\r\n"
_KEY_LINE = rb"[Aa]uthorization: ([!-~][ -~]*+)\r\n"
_ID_LINE = rb"[Xx]-[Rr]equest-[Ii][Dd]: (%b)\r\n" % LABEL.pattern
# An empty alternative is quicker than a question mark.
_match_head = re.compile(
    rb"%b%b(?:%b%b|)(?:%b%b|)\r\n" % (_START, _SKIP, _KEY_LINE, _SKIP, _ID_LINE, _SKIP)
).match
_find_body_length = re.compile(rb"\n[Cc]ontent-[Ll]ength: [1-9]").search


class Shortcut:
    def __init__(self, site: Site, owner: Owner, reader: RequestReader) -> None:
        self._owner = owner
        self._reader = reader
        self._turn = site.turn
        self._body_of = site.framer.body_of
        takes_any_length = site.budget.uncounted_body_bytes >= 10**_LENGTH_DIGITS
        self._max_bytes = reader.small_bytes if takes_any_length and not site.is_traced else 0
        self._waiting_head: re.Match[bytes] | None = None  # some clients write the body separately

    def feed(self, data: bytes) -> None:
        reader, rules = self._reader, self._reader.rules
        arrived_at = reader.started_at
        if not arrived_at:
            head = _match_head(data, 0, self._max_bytes)
        elif head := self._waiting_head:
            data, self._waiting_head = head.string + data, None
        if not head or rules.is_closing:
            reader.feed(data)
            return
        now = self._turn.began_at or self._turn.begin()
        if head.end() == len(data) and _find_body_length(data):
            reader.started_at, self._waiting_head = now, head
            self._owner.on_partial_read(len(data))
        elif (body := self._body_of(data))[:2] == b'{"':
            id, (url, key, label) = new_id(), head.groups()
            headers = {b"authorization": key} if key else {}
            exchange = Exchange(id, label or OWN_LABEL % id, arrived_at or now, b"POST", url, headers, body)
            if rules.apply_to_plain and not self._is_allowed(exchange):
                reader.feed(data)  # which will come upon the same thing, and see to it
                return
            reader.started_at = 0.0
            self._owner.on_request(exchange)
        else:
            reader.feed(data)

    def _is_allowed(self, exchange: Exchange) -> bool:
        try:
            self._reader.rules.check(exchange)
        except UnbatchError:
            return False
        return True
