"""The transport under Client. Each calling thread reads and writes a socket of its own."""

import select
import socket
import ssl
import time
from collections.abc import Generator

import httpx

from unbatch_client.deadline import LONGEST_WAIT_S, connect_timeout_s
from unbatch_client.transport.endpoint import Endpoint
from unbatch_client.transport.idle import IdleConnections
from unbatch_client.transport.messages import Reply, ReplyReader, Request
from unbatch_client.wire.codec import Buffer

READ_BYTES = 1 << 16  # more than a TLS record, so that a read leaves nothing where `poll` can't see it
_LONGEST_POLL_MS = 2**31 - 1
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class BlockingConnection:
    """Carries one request at a time.

    It polls a non-blocking socket. A socket's own timeout would take nearly twice as many system
    calls, and each of those hands the interpreter's lock to another thread.
    """

    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        try:
            self._socket = _connect(endpoint, timeout_s)
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        self._socket.setblocking(False)
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._writable.register(self._socket, select.POLLOUT)
        self.reader = ReplyReader()

    def send(self, request: Request) -> None:
        try:
            for data in request.writes():
                self._write(data, request.give_up_at)
        except OSError:
            pass  # a server may refuse a body and hang up before all of it is sent, and its reply says why

    def receive(self, give_up_at: float) -> Reply | None:
        """Reads once. Returns the reply, if that completes it."""
        _wait(self._readable, give_up_at)
        try:
            data = self._socket.recv(READ_BYTES)
        except _WOULD_BLOCK:  # only part of a TLS record has come
            return None
        except OSError:
            data = b""  # however the connection was lost, the reader knows whether a reply had begun
        return self.reader.feed(data) if data else self.reader.feed_end()

    def is_reusable(self) -> bool:
        return not self._readable.poll(0)  # all that can arrive on an idle connection is its end

    def close(self) -> None:
        self._socket.close()

    def _write(self, data: Buffer, give_up_at: float) -> None:
        while data:
            try:
                data = memoryview(data)[self._socket.send(data) :]
            except _WOULD_BLOCK as blocked:
                _wait(
                    self._readable if isinstance(blocked, ssl.SSLWantReadError) else self._writable,
                    give_up_at,
                )


class BlockingTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle = IdleConnections[BlockingConnection]()

    def exchange(self, request: Request) -> Reply:
        """Returns the whole reply, or the head of a stream."""
        connection = self._idle.take() or BlockingConnection(
            self._endpoint, connect_timeout_s(request.give_up_at)
        )
        pieces: list[bytes] = []
        if request.is_streamed:
            connection.reader.stream_to(pieces.append)
        try:
            connection.send(request)
            while True:
                reply = connection.receive(request.give_up_at)
                if request.is_streamed and (head := connection.reader.streamed_head):
                    head.pieces = self._stream(connection, pieces, reply)
                    return head
                if reply:
                    break
        except BaseException:
            connection.close()  # or the next caller would get this one's late answer
            raise
        self._idle.put(connection, reply)
        return reply

    def close(self) -> None:
        self._idle.close()

    def _stream(
        self, connection: BlockingConnection, pieces: list[bytes], end: Reply | None
    ) -> Generator[bytes, None, None]:
        try:
            while pieces or not end:
                if pieces:
                    yield b"".join(pieces)
                    pieces.clear()
                else:
                    end = connection.receive(time.monotonic() + LONGEST_WAIT_S)
        except BaseException:
            connection.close()  # which also tells the server to drop the stream
            raise
        self._idle.put(connection, end)


def _wait(poller: "select.poll", give_up_at: float) -> None:
    remaining_ms = (give_up_at - time.monotonic()) * 1000
    if remaining_ms <= 0 or not poller.poll(min(remaining_ms, _LONGEST_POLL_MS)):
        raise httpx.ReadTimeout("No reply came in time")


def _connect(endpoint: Endpoint, timeout_s: float) -> socket.socket:
    if endpoint.unix_socket:
        with socket.socket(socket.AF_UNIX) as local:  # closed if it can't connect
            local.settimeout(timeout_s)
            local.connect(endpoint.unix_socket)
            return local.dup()
    plain = socket.create_connection((endpoint.host, endpoint.port), timeout_s)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return endpoint.tls.wrap_socket(plain, server_hostname=endpoint.host) if endpoint.tls else plain
