"""The transport under Client: each calling thread works a socket of its own."""

import contextlib
import select
import socket
import ssl
import time

import httpx

from unbatch_client.endpoint import Endpoint
from unbatch_client.transport.idle import IdleConnections
from unbatch_client.transport.messages import Reply, ReplyReader, write_request

READ_BYTES = 1 << 16


class BlockingConnection:
    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        try:
            self._socket = _connect(endpoint, timeout_s)
        except OSError as error:
            raise httpx.ConnectError(str(error)) from error
        self._reader = ReplyReader()

    def exchange(self, request: bytes, give_up_at: float) -> Reply:
        try:
            # A server may refuse a body and hang up before all of it is sent. Its reply says why.
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                self._limit_wait(give_up_at)
                self._socket.sendall(request)
            while data := self._receive(give_up_at):
                if reply := self._reader.feed(data):
                    return reply
        except TimeoutError as error:
            raise httpx.ReadTimeout("No reply came in time") from error
        except OSError:
            pass  # however the connection was lost, the reader knows whether a reply had begun
        return self._reader.feed_end()

    def is_reusable(self) -> bool:
        # All that can arrive on an idle connection is its end.
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return not poller.poll(0)

    def close(self) -> None:
        self._socket.close()

    def _receive(self, give_up_at: float) -> bytes:
        self._limit_wait(give_up_at)
        return self._socket.recv(READ_BYTES)

    def _limit_wait(self, give_up_at: float) -> None:
        remaining_s = give_up_at - time.monotonic()
        if remaining_s <= 0:
            raise TimeoutError
        self._socket.settimeout(remaining_s)


def _connect(endpoint: Endpoint, timeout_s: float) -> socket.socket:
    if endpoint.unix_socket:
        with socket.socket(socket.AF_UNIX) as local:  # closed if it can't connect
            local.settimeout(timeout_s)
            local.connect(endpoint.unix_socket)
            return local.dup()
    plain = socket.create_connection((endpoint.host, endpoint.port), timeout_s)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return endpoint.tls.wrap_socket(plain, server_hostname=endpoint.host) if endpoint.tls else plain


class BlockingTransport(httpx.BaseTransport):
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle = IdleConnections[BlockingConnection]()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        timeouts_s = request.extensions["timeout"]
        give_up_at = time.monotonic() + timeouts_s["read"]
        connection = self._idle.take() or BlockingConnection(self._endpoint, timeouts_s["connect"])
        try:
            reply = connection.exchange(write_request(request), give_up_at)
        except BaseException:
            connection.close()  # or the next caller would get this one's late answer
            raise
        self._idle.put(connection, reply)
        return reply.to_httpx()

    def close(self) -> None:
        self._idle.close()
