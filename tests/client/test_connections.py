"""The clients' own connections: their deadlines, their reuse, and how they read a stream."""

import asyncio
import contextlib
import http.client
import socket
import threading

import httpx
import numpy as np
import pytest

from unbatch_client import AsyncClient, ConnectionLost, DeadlineExceeded
from unbatch_client.wire import frames

X = {"x": np.float32([[1, 2]])}
HEAD = (
    f"HTTP/1.1 200 OK\r\nContent-Type: {frames.CONTENT_TYPE}\r\nTransfer-Encoding: chunked\r\n\r\n".encode()
)


def piece(status, body=b""):
    frame = frames.head(status, len(body), len(body)) + body
    return b"%x\r\n%b\r\n" % (len(frame), frame)


CHUNK, END = piece(frames.CHUNK, b'{"outputs":[]}'), piece(frames.END) + b"0\r\n\r\n"


@contextlib.contextmanager
def answering(*replies):
    """A server that takes one connection, and answers each request on it with an iterable of bytes."""

    def serve():
        with (
            contextlib.suppress(OSError),
            listener.accept()[0] as connection,
            connection.makefile("rb") as received,
        ):
            for reply in replies:
                # All of it, as closing with bytes unread would reset the connection.
                received.readline()
                received.read(int(http.client.parse_headers(received).get("content-length", 0)))
                for data in reply:
                    connection.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_short_deadline_holds_after_a_long_one(connect):
    with answering([HEAD + END], [], []) as url:  # it reads the second request, and waits for a third
        client = connect(url, retries=0)
        list(client.stream("m", X))

        with pytest.raises(DeadlineExceeded, match="30 ms"):
            client.infer("m", X, timeout_micros=30_000)


def test_an_earlier_deadline_does_not_end_a_later_call(client):
    client.is_live()
    client.is_live(timeout_micros=30_000)

    assert client.infer("affine", X, parameters={"sleep_s": 0.05})["y"].tolist() == [[3, 5]]


def test_a_stream_that_ended_leaves_its_connection_for_the_next_call(connect):
    with answering([HEAD + CHUNK + END], [HEAD, CHUNK, CHUNK, END]) as url:
        client = connect(url, retries=0)

        counts = [len(list(client.stream("m", X, timeout_micros=20_000_000))) for _ in range(2)]

    assert counts == [1, 2]


@pytest.mark.parametrize("chunk_count", [0, 2])
def test_a_stream_that_breaks_off_gives_its_chunks_and_then_raises(connect, chunk_count):
    received = []
    with answering([HEAD + CHUNK * chunk_count]) as url, pytest.raises(ConnectionLost, match="stream's end"):
        received.extend(connect(url).stream("m", X))

    assert len(received) == chunk_count


async def test_a_reader_that_is_away_holds_its_stream_back():
    large, sent = piece(frames.CHUNK, b'{"outputs":[]}' + b" " * (1 << 20)), []
    reply = (sent.append(data) or data for data in [HEAD, *[large] * 48, END])
    with answering(reply) as url:
        async with AsyncClient(url) as client:
            chunks = client.stream("m", X)
            await anext(chunks)
            await asyncio.sleep(0.1)

            assert len(sent) < 40  # the sockets' buffers hold some
            assert len([chunk async for chunk in chunks]) == 47


async def test_a_stock_httpx_transport_carries_a_stream():
    with answering([HEAD, CHUNK, END]) as url:
        async with AsyncClient(url, transport=httpx.AsyncHTTPTransport(verify=False)) as client:
            assert len([chunk async for chunk in client.stream("m", X)]) == 1
