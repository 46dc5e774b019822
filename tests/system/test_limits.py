"""Each limit gives a clear refusal, and costs nobody else anything."""

import contextlib
import gzip
import json
import select
import zlib

import pytest

from tests.support.serving import LONGEST_STALL_S, ServerProcess, tensor, wait_until
from tests.support.wire import Wire, body_of, buffered_bytes, data_of, head, post, post_in_chunks
from tests.system.faults import ASKS_FOR_32_MIB, MODELS, FaultyServer, assert_only_the_guilty_fail
from tests.system.models import FINE
from unbatch_client.wire.codec import MAX_FIELD_CHARS

ECHO, EXPAND = "/v2/models/echo/infer", "/v2/models/expand/infer"
TARGETS = (f"{MODELS}:echo", f"{MODELS}:expand")
MAX_BODY_BYTES, MAX_BUFFERED_BYTES, MAX_HEADER_BYTES = 2_000_000, 3_000_000, 2000


@pytest.fixture(scope="module")
def server():
    flags = (
        f"--max-body-bytes {MAX_BODY_BYTES} --max-buffered-bytes {MAX_BUFFERED_BYTES} "
        f"--max-header-bytes {MAX_HEADER_BYTES} --max-json-depth 10 --max-strings 3 "
        "--stall-timeout-seconds 600"
    )
    with ServerProcess(*TARGETS, *flags.split()) as server:
        yield server
        assert "ERROR" not in server.log


@pytest.fixture
def wire(server):
    with Wire(server.port) as wire:
        yield wire
    wait_until(lambda: buffered_bytes(server) == 0)
    assert data_of(server.http.post(ECHO, content=body_of([[1]]))) == [1]


@pytest.fixture(scope="module")
def impatient():
    flags = ("--stall-timeout-seconds", LONGEST_STALL_S, "--keep-alive-seconds", LONGEST_STALL_S)
    with ServerProcess(*TARGETS, *flags) as server:
        yield server


def padded_to(nbytes):
    return body_of([[1]]).ljust(nbytes)


def assert_refused(reply, status, cause):
    assert reply.status_code == status
    assert cause in reply.json()["error"]


FRAMINGS = {
    "plain": post,
    "chunked": lambda target, body: post_in_chunks(target, [body[:1000], body[1000:]]),
    "gzip": lambda target, body: post(target, gzip.compress(body, 1), {"content-encoding": "gzip"}),
    "deflate": lambda target, body: post(target, zlib.compress(body, 1), {"content-encoding": "deflate"}),
}


@pytest.mark.parametrize("frame", FRAMINGS.values(), ids=FRAMINGS)
def test_a_body_may_reach_its_limit_and_no_more(wire, frame):
    assert data_of(wire.send(frame(ECHO, padded_to(MAX_BODY_BYTES))).reply()) == [1]
    assert_refused(wire.send(frame(ECHO, padded_to(MAX_BODY_BYTES + 1))).reply(), 413, "max_body_bytes")


@pytest.mark.parametrize("headers", [{}, {"expect": "100-continue"}])
def test_a_body_declared_too_large_is_refused_before_it_is_sent(wire, headers):
    assert_refused(wire.send(head(ECHO, {"content-length": 2**40, **headers})).reply(), 413, "max_body_bytes")


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("br", b"{}"),
        ("gzip", b"{}"),
        ("gzip", gzip.compress(b"{}")[:-1]),
        ("gzip", gzip.compress(b"{}") + b"!"),
    ],
    ids=["unknown", "not gzip", "cut short", "trailing bytes"],
)
def test_bad_compression(wire, encoding, body):
    status = 400 if encoding == "gzip" else 415
    assert_refused(wire.send(post(ECHO, body, {"content-encoding": encoding})).reply(), status, "gzip")


LONG = "a" * MAX_HEADER_BYTES
OVERLONG_HEADS = {
    "one header": lambda target: post(target, b"", {"cookie": LONG}),
    "many headers": lambda target: post(target, b"", dict.fromkeys(range(MAX_HEADER_BYTES // 4), "")),
    "URL": lambda target: post(target + LONG, b""),
    "never ending": lambda target: head(target)[:-2] + b"cookie: " + b"a" * 1_000_000,
    "trailer": lambda target: post_in_chunks(target, [b"{}"])[:-2] + f"late: {LONG}\r\n\r\n".encode(),
}


@pytest.mark.parametrize("make", OVERLONG_HEADS.values(), ids=OVERLONG_HEADS)
def test_header_size(wire, make):
    assert_refused(wire.send(make(ECHO)).reply(), 431, "max_header_bytes")


@pytest.mark.parametrize(("field", "depth"), [("data", 11), ("data", 500_000), ("unknown", 500_000)])
def test_json_nesting(wire, depth, field):
    body = json.dumps({"inputs": [tensor("x", "FP32", [1], [1]) | {field: "HERE"}]}).encode()
    nested = body.replace(b'"HERE"', b"[" * (depth - 3) + b"1" + b"]" * (depth - 3))

    assert_refused(wire.send(post(ECHO, nested)).reply(), 400, f"nested {depth} deep")


@pytest.mark.parametrize(
    ("described", "status", "cause"),
    [
        (tensor("x", "FP32", [2**30, 2**30], [1]), 400, "has 1 values"),
        (
            tensor("x", "FP32", [2**30, 2**30], None) | {"parameters": {"binary_data_size": 0}},
            400,
            "has 0 bytes",
        ),
        (tensor("x", "FP32", [1, 2**62], [1]), 400, "sizes run from"),
        (tensor("x", "FP32", [-1, -1], [1]), 400, "sizes run from"),
        (tensor("x", "FP32", [1] * 33, [1]), 400, "33 dimensions"),
        (tensor("x", "FP32", [2**31 - 1, 0], []), 413, "max_queued_rows"),
        (tensor("text", "BYTES", [2**31 - 1], []), 413, "max_strings"),
        (tensor("text", "BYTES", [4], list("abcd")), 413, "max_strings"),
    ],
)
def test_declared_shapes_are_checked_before_anything_is_allocated(wire, described, status, cause):
    assert_refused(wire.send(post(ECHO, json.dumps({"inputs": [described]}).encode())).reply(), status, cause)


def test_a_small_request_cannot_ask_for_an_enormous_reply(wire):
    body = json.dumps({"inputs": [tensor("x", "FP32", [1000], [0] * 1000)]}).encode()

    assert_refused(wire.send(post(EXPAND, body)).reply(), 413, "max_queued_bytes")


def test_the_length_of_an_id_or_a_parameter(wire):
    longest = "a" * MAX_FIELD_CHARS

    assert wire.send(post(ECHO, body_of([[1]], id=longest))).reply().json()["id"] == longest
    for fields in ({"id": longest + "a"}, {"parameters": {"note": longest + "a"}}):
        assert_refused(wire.send(post(ECHO, body_of([[1]], **fields))).reply(), 413, "characters")


def test_when_buffers_are_full_small_requests_pass_and_the_stalled_make_room(server, wire):
    large = post(ECHO, padded_to(MAX_BODY_BYTES))
    wire.send(large[:-1])
    wait_until(lambda: buffered_bytes(server) == MAX_BODY_BYTES - 1)
    assert data_of(server.http.post(ECHO, content=body_of([[1]]))) == [1]

    def try_another():
        with Wire(server.port) as another:
            return another.send(large).reply()

    assert_refused(try_another(), 503, "max_buffered_bytes")
    wait_until(lambda: try_another().status_code == 200)
    assert_refused(wire.reply(), 408, "stalled")


def test_unread_replies_keep_out_only_large_requests_and_their_client_makes_room(server, wire):
    def ask_for_4_mib():
        return server.http.post(EXPAND, json={"inputs": [tensor("x", "FP32", [1], [0])]})

    wire.send(post(EXPAND, ASKS_FOR_32_MIB))
    wait_until(lambda: buffered_bytes(server) > MAX_BUFFERED_BYTES)

    assert data_of(server.http.post(ECHO, content=body_of([[1]]))) == [1]
    assert_refused(ask_for_4_mib(), 503, "max_buffered_bytes")
    wait_until(lambda: ask_for_4_mib().status_code == 200)
    assert wire.read_until_closed() < 2**25


def test_a_client_that_stalls_is_dropped(impatient):
    request = post(ECHO, body_of([[1]]))
    with contextlib.ExitStack() as stack:
        silent, idle, in_head, in_body = (stack.enter_context(Wire(impatient.port)) for _ in range(4))
        idle.send(request), in_head.send(request[:30]), in_body.send(request[:-1])

        assert data_of(idle.reply()) == [1]
        assert_refused(in_head.reply(), 408, "stalled")
        assert_refused(in_body.reply(), 408, "stalled")
        assert [each.read_until_closed() for each in (silent, idle, in_head, in_body)] == [0] * 4


def test_a_byte_now_and_then_does_not_keep_a_connection(impatient):
    with Wire(impatient.port) as wire:
        wire.send(head(ECHO, {"content-length": 10**6}))
        wait_until(lambda: select.select([wire.send(b" ").socket], [], [], 0.05)[0])

        assert_refused(wire.reply(), 408, "stalled")


def test_a_client_that_never_reads_gets_no_more_work_done_and_is_dropped(impatient):
    def rows_computed():
        return impatient.http.get("/v2/models/expand/stats", headers=close).json()["model_stats"][0][
            "inference_count"
        ]

    close = {"connection": "close"}
    earlier_rows = rows_computed()
    with Wire(impatient.port) as wire:
        wire.send(post(EXPAND, ASKS_FOR_32_MIB) * 20)
        wait_until(lambda: rows_computed() > earlier_rows and wire.is_closed_by_server)

        assert rows_computed() == earlier_rows + 8
        assert buffered_bytes(impatient) == 0


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    with FaultyServer(
        tmp_path_factory.mktemp("faults"), "--max-connections", 8, "--max-queued-rows", 2
    ) as server:
        yield server


def test_a_full_queue(cramped):
    cramped.forget_batches()
    with cramped.holding():
        queued = cramped.start_calls([FINE] * 2)
        refused = cramped.start_call([[1, FINE]]).reply()

    assert_refused(refused, 503, "max_queued_rows")
    assert refused.headers["retry-after"] == "1"
    assert_only_the_guilty_fail([FINE] * 2, [call.reply() for call in queued])
    cramped.hang_up()


def test_connections(cramped):
    def call():
        return cramped.start_call([[1, FINE]]).reply()

    assert [call().status_code for _ in range(8)] == [200] * 8
    assert_refused(call(), 503, "max_connections")
    with Wire(cramped.port) as probe, Wire(cramped.port) as silent:
        assert probe.send(head("/v2/health/ready", method="GET")).reply().status_code == 200
        assert_refused(silent.reply(), 503, "max_connections")

    cramped.hang_up()
    wait_until(lambda: call().status_code == 200)
    cramped.hang_up()
