"""A reply is the same however its request is cut, chunked or pipelined."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.serving import ServerProcess
from tests.support.wire import (
    Wire,
    body_of,
    data_of,
    head,
    post,
    post_in_chunks,
)
from tests.system.bodies import damaged_bodies
from tests.system.decoding import SAMPLES
from tests.system.faults import MODELS

INFER = "/v2/models/echo/infer"
H2C = {
    "connection": "Upgrade, HTTP2-Settings",
    "upgrade": "h2c",
    "http2-settings": "AAMAAABkAAQCAAAAAAIAAAAA",
}
# Without deadlines, whose outcome would depend on the moment.
TIMELESS = [(body, json_length) for body, json_length in SAMPLES if b"timeout" not in body]


@pytest.fixture(scope="module")
def server():
    with ServerProcess(f"{MODELS}:echo") as server:
        yield server


@pytest.fixture
def wire(server):
    with Wire(server.port) as wire:
        yield wire


def substance(reply):
    headers = {name: value for name, value in reply.headers.items() if name not in ("date", "server-timing")}
    return reply.status_code, headers, reply.content


@st.composite
def pieces(draw, data):
    cuts = draw(st.lists(st.integers(0, len(data)), max_size=6))
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), len(data)])]


@st.composite
def requests(draw):
    """One request twice: written plainly, and in any other way."""
    valid = st.lists(st.integers(0, 9), min_size=1).map(lambda row: (body_of([row]), None))
    body, json_length = draw(valid | damaged_bodies(TIMELESS).filter(lambda each: b"timeout" not in each[0]))
    headers = {"x-request-id": draw(st.integers(0, 999))}
    if json_length is not None:
        headers["inference-header-content-length"] = json_length
    plain = post(INFER, body, headers)

    target = INFER + draw(st.sampled_from(["?a", ""]))
    if draw(st.booleans()):
        body, headers = gzip.compress(body, mtime=0), headers | {"content-encoding": "gzip"}
    if draw(st.booleans()):
        headers |= H2C
    if draw(st.booleans()):
        return plain, post_in_chunks(target, draw(pieces(body)), headers)
    return plain, post(target, body, headers)


@settings(max_examples=120)
@given(st.lists(requests(), min_size=1, max_size=4), st.data())
def test_a_reply_depends_only_on_what_was_asked(server, pairs, data):
    with Wire(server.port) as plain, Wire(server.port) as awkward:
        for packet in data.draw(pieces(b"".join(other for _, other in pairs))):
            awkward.send(packet)
            # A round trip, so that the server reads each packet apart from the next.
            plain.send(post(INFER, b"")).reply()
        expected = [substance(plain.send(request).reply()) for request, _ in pairs]

        assert [substance(awkward.reply()) for _ in pairs] == expected
        assert all(status < 500 for status, _, _ in expected)


def test_a_long_pipeline_is_answered_in_order(wire):
    queries = ["", "?a", ""] * 50
    wire.send(b"".join(post(INFER + query, body_of([[at]])) for at, query in enumerate(queries)))

    assert [data_of(wire.reply()) for _ in queries] == [[at] for at in range(len(queries))]


def test_a_large_request_takes_the_slow_lanes_to_the_same_answer(wire):
    row = list(range(100_000))
    body = body_of([row])

    assert data_of(wire.send(post(INFER, body)).reply()) == row
    zipped = post(INFER, gzip.compress(body, 1), {"content-encoding": "gzip"})
    assert data_of(wire.send(zipped).reply()) == row
    assert wire.send(post(INFER, body[:-1])).reply().status_code == 400


def test_a_connection_that_has_carried_a_large_body_takes_any_request_after_it(wire):
    rows = [
        list(range(start, start + length)) for start, length in enumerate([300_000, 1, 40_000, 2, 300_000])
    ]
    bodies = [body_of([row]) for row in rows]
    sized = [post(INFER, body) for body in bodies]
    chunked = [post_in_chunks(INFER, [body[:9], body[9:]]) for body in bodies]

    assert [data_of(wire.send(request).reply()) for request in sized] == rows
    with ThreadPoolExecutor() as pool:  # the server reads on only while its replies are being read
        pool.submit(wire.send, b"".join(sized + chunked + sized))
        assert [data_of(wire.reply()) for _ in rows * 3] == rows * 3


def test_expect_100_continue(wire):
    body = body_of([[1]])

    assert (
        wire.send(head(INFER, {"content-length": len(body), "expect": "100-continue"})).reply().status_code
        == 100
    )
    assert data_of(wire.send(body).reply()) == [1]


def test_an_offer_of_http_2_is_declined_and_the_request_answered(wire):
    for value in (1, 2):
        assert data_of(wire.send(post(INFER, body_of([[value]]), H2C)).reply()) == [value]


@pytest.mark.parametrize(
    "garbage",
    [
        b"\x16\x03\x01\x02\x00\x01",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        head("127.0.0.1:1", method="CONNECT"),
        head(INFER, {"content-length": -1}),
        head(INFER, {"content-length": 5, "transfer-encoding": "chunked"}),
        head(INFER, {"transfer-encoding": "chunked"}) + b"not a size\r\n",
    ],
    ids=["TLS", "HTTP/2", "CONNECT", "negative length", "two lengths", "bad chunk"],
)
def test_what_is_not_http_gets_a_400_after_the_earlier_replies(wire, garbage):
    wire.send(post(INFER, body_of([[1]])) + garbage)

    assert data_of(wire.reply()) == [1]
    assert wire.reply().status_code == 400
    assert wire.read_until_closed() == 0


def test_http_1_0_and_connection_close_are_answered_before_closing(server):
    request = post(INFER, body_of([[1]]))
    for closing in (
        request.replace(b"HTTP/1.1", b"HTTP/1.0"),
        request.replace(b"host: test", b"connection: close"),
    ):
        with Wire(server.port) as wire:
            assert data_of(wire.send(closing).reply()) == [1]
            assert wire.read_until_closed() == 0
