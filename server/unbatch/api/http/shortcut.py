"""A quick way to read the usual request: a small POST of JSON, with at most a key and an id of interest.

Being told of each header takes a tenth of such a request's time. So one pattern checks that the head holds
nothing else that matters, and the site's Framer finds the body. Whatever turns out to be
other than one whole request goes to the connection's RequestReader, from its first byte.
"""

import re

from unbatch.api.http.exchange import Exchange
from unbatch.api.http.heads import LABEL, OWN_LABEL
from unbatch.api.http.reader import Owner, RequestReader
from unbatch.api.http.site import Site
from unbatch.core.rendezvous import new_id
from unbatch_client.errors import UnbatchError

# Lines that can't change an answer: defaults, and what clients and proxies add unasked. Most are known by how
# they start, as llhttp checks the rest.
_IDLE_LINES = (
    rb"Content-(?:Length:.*+\n|Type: application/json\r\n)",
    rb"X-(?:Forw|Real|B3|Envoy|Datadog|Stainless|Amzn-Trace).*+\n",
    *(start + rb".*+\n" for start in b"Host User Accept Trace Baggage Via Forwarded".split()),
    rb"Connection: keep-alive\r\n",
    *(start + rb".*+\n" for start in b"Cookie Cf- Sec-Fetch-Mode".split()),
)
# Names are spelt in one of two ways, and listing both is quicker than ignoring case.
_SKIP = rb"(?:%b)*+" % b"|".join(each for line in _IDLE_LINES for each in (line, line.lower()))
_START = rb"POST ([!-~]++) HTTP/1\.1\r\n"
_KEY_LINE = rb"[Aa]uthorization: ([!-~][ -~]*+)\r\n"
_ID_LINE = rb"[Xx]-[Rr]equest-[Ii][Dd]: (%b)\r\n" % LABEL.pattern
# An empty alternative is quicker than a question mark.
_match_head = re.compile(
    rb'%b%b(?:%b%b|)(?:%b%b|)\r\n(?:(\{)"|\Z)' % (_START, _SKIP, _KEY_LINE, _SKIP, _ID_LINE, _SKIP)
).match
_LENGTH_DIGITS = 4  # of a body that its head may wait for here
_find_small_length = re.compile(rb"\n[Cc]ontent-[Ll]ength: [1-9]\d{0,%d}\r" % (_LENGTH_DIGITS - 1)).search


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
        reader, now = self._reader, self._turn.began_at or self._turn.begin()
        if not (arrived_at := reader.started_at):
            head = _match_head(data) if len(data) <= self._max_bytes else None
        elif head := self._waiting_head:
            data, self._waiting_head = head.string + data, None
        if not head:
            reader.feed(data)
            return
        url, key, label, opens_json = head.groups()
        if not (opens_json or arrived_at):
            self._wait_for_body(head)
        elif (body := self._body_of(data)) and (opens_json or body[:2] == b'{"'):
            id, headers = new_id(), {b"authorization": key} if key else {}
            exchange = Exchange(id, label or OWN_LABEL % id, arrived_at or now, b"POST", url, headers, body)
            if reader.rules.apply_to_plain and not self._is_allowed(exchange):
                reader.feed(data)  # which will come upon the same thing, and see to it
                return
            reader.started_at = 0.0
            self._owner.on_request(exchange)
        else:
            reader.feed(data)

    def _wait_for_body(self, head: re.Match[bytes]) -> None:
        if self._reader.rules.is_closing or not _find_small_length(head.string):
            self._reader.feed(head.string)
        else:
            self._reader.started_at, self._waiting_head = self._turn.begin(), head
            self._owner.on_partial_read(len(head.string))

    def _is_allowed(self, exchange: Exchange) -> bool:
        try:
            self._reader.rules.check(exchange)
        except UnbatchError:
            return False
        return not self._reader.rules.is_closing
