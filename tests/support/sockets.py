"""Real connections, on transports that only keep what is written. They need no socket and no process."""

import asyncio
import re

from unbatch.api.http.connection import Connection
from unbatch.api.http.site import Site
from unbatch.api.settings import ServerSettings

_REPLY = re.compile(rb"HTTP/1.1 (\d+) .*?\r\n\r\n", re.DOTALL)


class Caller(asyncio.Transport):
    def __init__(self, site):
        self.received, self.is_closed = b"", False
        self.connection = Connection(site, set())
        self.connection.connection_made(self)

    def send(self, *packets):
        for packet in packets:
            self.connection.data_received(packet)
        return self

    def hang_up(self):
        self.is_closed = True
        self.connection.connection_lost(None)

    @property
    def replies(self):
        """The status, head and body of each."""
        replies, at = [], 0
        while head := _REPLY.match(self.received, at):
            length = re.search(rb"\ncontent-length: (\d+)", head[0])
            at = head.end() + (int(length[1]) if length else 0)
            replies.append((int(head[1]), head[0], self.received[head.end() : at]))
        assert at == len(self.received)
        return replies

    def write(self, data):
        self.received += data

    def writelines(self, parts):
        self.received += b"".join(parts)

    def close(self):
        self.is_closed = True

    def is_closing(self):
        return self.is_closed

    def can_write_eof(self):
        return False

    def get_protocol(self):
        return None

    def pause_reading(self):
        pass

    resume_reading = pause_reading


def echoing_site(**settings):
    """A site that answers each request with its body, and keeps the exchanges in `site.seen`."""
    site = Site(ServerSettings(**settings))
    site.seen = []

    def handle(exchanges):
        site.seen += exchanges
        for exchange in exchanges:
            exchange.reply(200, b"", bytes(exchange.body))

    site.turn.handle = handle
    return site


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)
