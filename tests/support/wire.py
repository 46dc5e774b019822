"""HTTP byte by byte, for what an ordinary client would never send or would smooth over."""

import contextlib
import http.client
import json
import re
import socket

import httpx
import psutil

from tests.support.serving import tensor
from unbatch.api.http.messages import HttpRequest


def head(target, headers=None, method="POST"):
    lines = [f"{method} {target} HTTP/1.1", "host: test", *(f"{k}: {v}" for k, v in (headers or {}).items())]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def post(target, body, headers=None):
    return head(target, {"content-length": len(body), **(headers or {})}) + body


def post_in_chunks(target, chunks, headers=None):
    framed = (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*filter(None, chunks), b""])
    return head(target, {"transfer-encoding": "chunked", **(headers or {})}) + b"".join(framed)


def http_request(body, json_length=None, query=b""):
    """A request as a protocol is given it."""
    headers = {} if json_length is None else {b"inference-header-content-length": b"%d" % json_length}
    return HttpRequest(1, b"label", 0.0, b"POST", b"/", headers, body, query)


def body_of(x, **fields):
    """A request for the rows `x`."""
    return json.dumps({"inputs": [tensor("x", "FP32", [len(x), len(x[0])], x)], **fields}).encode()


def data_of(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"][0]["data"]


def buffered_bytes(server):
    metrics = server.http.get("/metrics", headers={"connection": "close"}).text
    return float(re.search(r"^unbatch_buffered_bytes (.*)", metrics, re.MULTILINE)[1])


class Wire:
    def __init__(self, port, tls=None):
        self._server_address = ("127.0.0.1", port)
        self.socket = socket.create_connection(self._server_address, timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._file.close()
        self.socket.close()

    @property
    def is_closed_by_server(self):
        """Found without reading. The kernel may still hold bytes for us, so its table has to say."""
        ends = (self._server_address, self.socket.getsockname())
        return not any(
            (each.laddr, each.raddr) == ends and each.status == psutil.CONN_ESTABLISHED
            for each in psutil.net_connections("tcp4")
        )

    def send(self, *packets):
        for packet in packets:
            self.socket.sendall(packet)
        return self

    def reply(self):
        status_line = self._file.readline()
        assert status_line, "the connection closed without a reply"
        headers = http.client.parse_headers(self._file)
        nbytes = int(headers.get("content-length", 0))
        content = self._file.read(nbytes)
        assert len(content) == nbytes, "the reply was cut short"
        return httpx.Response(int(status_line.split()[1]), headers=headers.items(), content=content)

    def read_until_closed(self):
        """How many more bytes came."""
        nbytes = 0
        with contextlib.suppress(ConnectionError):
            while chunk := self._file.read1(2**20):
                nbytes += len(chunk)
        return nbytes
