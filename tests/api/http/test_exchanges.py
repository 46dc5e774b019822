"""Framing, and the rule that a reply belongs to its request."""

import asyncio
import gc
import random
import re
import time
import weakref
from itertools import pairwise
from pathlib import Path

import pytest

import unbatch.api
from tests.support.sockets import Caller, echoing_site, settle
from tests.support.wire import head, post, post_in_chunks
from unbatch.api.http.shortcut import _match_head
from unbatch_client.wire.assumed_types import ASSUMED_TYPES_HEADER
from unbatch_client.wire.codec import JSON_LENGTH_HEADER

H2C = {"connection": "Upgrade", "upgrade": "h2c"}


async def test_a_second_reply_goes_nowhere():
    site, held = echoing_site(), []
    site.turn.handle = held.extend
    caller = Caller(site).send(post("/", b"1"))
    await settle()
    held[0].reply(200, b"", b"first")
    caller.send(post("/", b"2"))
    await settle()

    held[0].reply(200, b"", b"first again")
    held[1].reply(200, b"", b"second")

    assert [body for _, _, body in caller.replies] == [b"first", b"second"]


async def test_a_hang_up_reaches_only_work_that_is_still_open():
    site, held, withdrawn = echoing_site(), [], []
    site.turn.handle = held.extend
    answered, waiting = (Caller(site).send(post("/", body)) for body in (b"answered", b"waiting"))
    await settle()
    for exchange in held:
        exchange.on_hang_up = lambda exchange: withdrawn.append(exchange.body)
    held[0].reply(200, b"", b"")

    answered.hang_up(), waiting.hang_up()
    held[1].reply(200, b"", b"too late")

    assert (withdrawn, waiting.received) == ([b"waiting"], b"")


async def test_a_closed_connection_is_freed_without_a_collection():
    caller = Caller(echoing_site()).send(post("/", b"a"))
    await settle()
    gc.disable()
    try:
        caller.hang_up()
        connection, caller.connection = weakref.ref(caller.connection), None
        assert connection() is None
    finally:
        gc.enable()


async def test_requests_may_be_cut_anywhere():
    stream = (
        post_in_chunks("/a", [b"one", b"\r\n\r\n"])[:-2]
        + b"a-trailer: x\r\n\r\n"
        + post("/b?c", b"two", H2C)
        + post_in_chunks("/c", [b"three"], H2C)
        + post("/d", b"")
    )
    for cut in range(1, len(stream)):
        site = echoing_site()
        caller = Caller(site).send(stream[:cut], stream[cut:])
        await settle()

        assert [body for _, _, body in caller.replies] == [b"one\r\n\r\n", b"two", b"three", b""]
        assert [exchange.url for exchange in site.seen] == [b"/a", b"/b?c", b"/c", b"/d"]
        assert not any(b"a-trailer" in exchange.headers for exchange in site.seen)


async def test_a_line_break_is_never_part_of_a_url():
    site = echoing_site()
    Caller(site).send(b'POST /a\r\nb:c HTTP/1.1\r\nContent-Length: 4\r\n\r\n{""}')
    await settle()

    assert [exchange.url for exchange in site.seen] in ([], [b"/a"])


async def test_repeated_header_lines_are_one_list():
    site = echoing_site()
    Caller(site).send(post("/", b"", {"X-A": "one", "x-a": "two"}))
    await settle()

    assert site.seen[0].headers[b"x-a"] == b"one, two"


@pytest.mark.parametrize("name", ["User-Agent", "Cookie"])
@pytest.mark.parametrize("packet_bytes", [7, 900, 10_000])
@pytest.mark.parametrize(("value_bytes", "status"), [(900, 200), (1100, 431)])
async def test_the_limit_on_headers_holds_however_they_arrive(name, packet_bytes, value_bytes, status):
    stream = post("/", b"a" * 3000) + post("/", b"b", {name: "v" * value_bytes})
    caller = Caller(echoing_site(max_header_bytes=1000))
    caller.send(*(stream[at : at + packet_bytes] for at in range(0, len(stream), packet_bytes)))
    await settle()

    assert [status for status, _, _ in caller.replies] == [200, status]


async def test_an_endless_header_is_refused_without_waiting_for_its_end():
    caller = Caller(echoing_site(max_header_bytes=1000)).send(head("/")[:-2] + b"cookie: " + b"a" * 1001)

    assert caller.replies[0][0] == 431


async def test_only_http_1_1_is_told_to_continue():
    expecting = head("/", {"content-length": 1, "expect": "100-continue"})
    new, old = (Caller(echoing_site()).send(each) for each in (expecting, expecting.replace(b"1.1", b"1.0")))

    assert (new.replies[0][0], old.replies) == (100, [])


async def test_a_long_pipeline_of_upgrade_offers_is_answered():
    caller = Caller(echoing_site()).send(post("/", b"a", H2C) * 600)
    for _ in range(40):
        await settle()

    assert [body for _, _, body in caller.replies] == [b"a"] * 600


async def test_spaces_before_the_url_count_towards_the_limit():
    caller = Caller(echoing_site(max_header_bytes=1000)).send(b"POST ", b" " * 600, b" " * 600)

    assert caller.replies[0][0] == 431


@pytest.mark.parametrize("seed", range(60))
async def test_no_body_can_pass_for_a_head(seed):
    rng, stream, sent = random.Random(seed), b"", []
    decoys = [post("/decoy", b"", {"x-request-id": "decoy"}), b"\r\n", b"\r\n\r\n", b"0\r\n\r\n", b"a"]
    for number in range(6):
        chunks = rng.choices(decoys, k=rng.randrange(4))
        headers = {"x-request-id": number} | rng.choice([{}, {}, H2C])
        if rng.random() < 0.5:
            stream += post(f"/{number}", b"".join(chunks), headers)
        else:
            framed = b"".join(
                b"%x%b\r\n%b\r\n" % (len(each), rng.choice([b"", b";a=b"]), each) for each in chunks
            )
            trailers = rng.choice([b"", b"x-request-id: late\r\n"])
            stream += head(f"/{number}", headers | {"transfer-encoding": "chunked"})
            stream += framed + b"0\r\n" + trailers + b"\r\n"
        stream += rng.choice([b"", b"", b"\r\n", b"\r\n\r\n"])
        sent.append((b"/%d" % number, b"%d" % number, b"".join(chunks)))
    cuts = sorted(rng.sample(range(1, len(stream)), rng.choice([0, 3, 30, 300])))

    site = echoing_site()
    Caller(site).send(*(stream[start:end] for start, end in pairwise([0, *cuts, len(stream)])))
    await settle()

    assert [(each.url, each.label, bytes(each.body)) for each in site.seen] == sent


USUAL_LINES = [
    b"Host: a",
    b"user-agent: b",
    b"Accept: */*",
    b"x-envoy-attempt-count: 1",
    b"X-Stainless-Lang: python",
    b"Connection: keep-alive",
    b"Content-Type: application/json",
    b"Authorization: Bearer key",
    b"X-Request-ID: mine",
]
UNUSUAL_LINES = [
    b"authorization: Bearer wrong",
    b"x-request-id: two words",
    b"Connection: close",
    b"Content-Length: 2",
    b"Transfer-Encoding: chunked",
    b"Timeout-Micros: 5",
    b"Origin: http://elsewhere",
    b"Via: a\x00b",
    b"Via: a\nExpect: 100-continue",
    b" folded",
]


@pytest.mark.parametrize("api_key", [None, "key"])
async def test_the_shortcut_reads_as_the_reader_does(api_key):
    rng, shortcuts = random.Random(0), 0
    for _ in range(300):
        packets = []
        for number in range(3):
            lines = [line for line in USUAL_LINES if rng.random() < 0.9] + [b"Content-Length: 7"]
            if rng.random() < 0.2:
                lines.insert(rng.randrange(len(lines)), rng.choice(UNUSUAL_LINES))
            text = b"POST /%d HTTP/1.1\r\n%b\r\n\r\n%b" % (number, b"\r\n".join(lines), b'{"a":1}')
            cut = rng.choice([0, 0, -7, -7, -1, 20])
            packets += [text[:cut], text[cut:]] if cut else [text]
        at = rng.randrange(len(packets))
        packets[at : at + 2] = [b"".join(packets[at : at + 2])]

        outcomes = []
        for takes_shortcut in (False, True):
            caller = Caller(site := echoing_site(api_key=api_key))
            if not takes_shortcut:
                caller.connection.data_received = caller.connection._reader.feed
            caller.send(*packets)
            await settle()
            seen = [
                (each.url, each.label == b"mine", b"timeout-micros" in each.headers) for each in site.seen
            ]
            outcomes.append((seen, [(status, body) for status, _, body in caller.replies]))
        assert outcomes[0] == outcomes[1], packets
        shortcuts += sum(b"content-length" not in each.headers for each in site.seen)
    assert shortcuts > 200


def test_the_shortcut_skips_no_header_that_the_server_names():
    source = "".join(path.read_text() for path in Path(unbatch.api.__file__).parent.rglob("*.py"))
    named = {name.encode() for name in re.findall(r'b"([a-z]+(?:-[a-z]+)*)"', source)}
    named |= {JSON_LENGTH_HEADER.lower().encode(), ASSUMED_TYPES_HEADER.lower().encode()}

    skipped = {name for name in named if _match_head(b"POST / HTTP/1.1\r\n%b: 1\r\n\r\n" % name)}

    # The first two are picked out, and llhttp reads the third. The others count only beside a rare header.
    assert skipped == {b"authorization", b"x-request-id", b"content-length", b"host", b"sec-fetch-mode"}
    assert {b"timeout-micros", b"content-encoding", b"x-amzn-sagemaker-target-model"} < named


@pytest.mark.parametrize(
    ("last_answered", "first", "sizes"),
    [(1, 8, [10]), (0, 8, [8, 1, 1]), (1, 2, [2, 1, 1]), (3, 2, [3, 1]), (99, 2, [4])],
)
async def test_a_turn_reads_on_only_for_quick_models_whose_callers_are_still_coming(
    last_answered, first, sizes, monkeypatch
):
    monkeypatch.setattr("unbatch.api.http.site._LONGEST_TURN_S", 60)
    site, handled = echoing_site(), []
    site.turn.handle = lambda exchanges: handled.append(len(exchanges)) or last_answered
    Caller(site).send(post("/", b""))
    await settle()

    for count in (first, 1, 1):
        for _ in range(count):
            Caller(site).send(post("/", b""))
        await asyncio.sleep(0)
    await settle()

    assert handled[1:] == sizes


async def test_a_turn_stops_waiting_after_one_slow_pass_of_the_loop():
    site, handled = echoing_site(), []
    site.turn.handle = lambda exchanges: handled.append(len(exchanges)) or 99
    Caller(site).send(post("/", b""))
    await settle()

    for _ in range(50):
        Caller(site).send(post("/", b""))
    time.sleep(0.003)
    await asyncio.sleep(0)

    assert handled == [1, 50]
