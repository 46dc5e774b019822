"""Requests through real connections, the real engine and real workers."""

import asyncio
import json
import random

import numpy as np
import pytest

from tests.support.serving import LONGEST_STALL_S, tensor, until
from tests.support.sockets import Caller, settle
from tests.support.wire import head, post
from unbatch.api.protocols.openai import Embeddings
from unbatch.api.protocols.rerank import Rerank
from unbatch.api.protocols.tei import Embed
from unbatch.api.protocols.tf import Predict
from unbatch.api.protocols.v2 import V2
from unbatch_client.wire.codec import encode_request


async def call(site, path, message, headers=None):
    caller = Caller(site).send(post(path, json.dumps(message).encode(), headers))
    await until(lambda: caller.received)
    status, _, body = caller.replies[0]
    return status, json.loads(body)


def as_json(path, message_of):
    return lambda n: post(path, json.dumps(message_of(n)).encode())


def as_binary(n):
    body, json_length = encode_request({"a": np.float32([n]), "b": np.int32([n])})
    return post("/v2/models/pair/infer", body, {"inference-header-content-length": json_length})


def v2_pair(n):
    inputs = [tensor("b", "INT32", [1], [n]), tensor("a", "FP32", [1], [n])]
    return {"id": str(n), "inputs": inputs, "parameters": {"timeout_micros": 10**7 + n}}


# Texts are equally long, or whether they shared a batch would depend on the model's measured cost.
ROUTES = {
    "v2": (V2, as_json("/v2/models/pair/infer", v2_pair)),
    "v2 binary": (V2, as_binary),
    "v2 text": (
        V2,
        as_json("/v2/models/embed/infer", lambda n: {"inputs": [tensor("text", "BYTES", [1], [str(n)])]}),
    ),
    "records": (Predict, as_json("/v1/models/pair:predict", lambda n: {"instances": [{"a": n, "b": n}]})),
    "columns": (
        Predict,
        as_json("/v1/models/pair/versions/1%3Apredict", lambda n: {"inputs": {"a": [n], "b": [n]}}),
    ),
    "query": (Predict, as_json("/v1/models/embed:predict?scale=2&a", lambda n: {"instances": [str(n)]})),
    "embeddings": (Embeddings, as_json("/v1/embeddings?a=b", lambda n: {"model": "embed", "input": str(n)})),
    "embed": (Embed, as_json("/embed", lambda n: {"model": "embed", "inputs": str(n)})),
    "rerank": (Rerank, as_json("/v2/rerank", lambda n: {"query": "a", "documents": ["a"] * (n - 9)})),
    "rerank texts": (Rerank, as_json("/rerank", lambda n: {"query": "a", "texts": [str(n)]})),
}


@pytest.mark.parametrize(("protocol", "request_of"), ROUTES.values(), ids=ROUTES)
async def test_every_route_decodes_a_turn_at_once_and_encodes_a_batch_at_once(
    site, monkeypatch, protocol, request_of
):
    seen = []
    for name in ("_decode_exact", "_decode_any", "encode"):

        def watched(codec, first, *rest, name=name, method=getattr(protocol, name)):  # noqa: B008
            seen.append((name, len(rest[0] if rest else first) if name != "_decode_any" else 1))
            return method(codec, first, *rest)

        monkeypatch.setattr(protocol, name, watched)

    callers = [Caller(site).send(request_of(n)) for n in range(10, 15)]
    await until(lambda: all(caller.received for caller in callers))

    assert {caller.replies[0][0] for caller in callers} == {200}
    assert seen == [("_decode_exact", 5), ("encode", 5)]


def any_request(rng, number):
    """A request for the model `stats`, and the statuses that it may get."""
    value, rows = number % 250, rng.choice([1, 1, 2, 20])
    kind, statuses = rng.choice(
        [("valid", {200})] * 4
        + [("invalid", {400}), ("failing", {500}), ("empty", {200}), ("absurd", {413}), ("health", {200})]
        + [("slow", {200}), ("expiring", {200, 503, 504}), ("empty and expiring", {200, 503, 504})]
    )
    shape, data = [rows, 1, 1, 1], [{"failing": 255, "slow": 254, "invalid": -1}.get(kind, value)] * rows
    if kind.startswith("empty") or kind == "absurd":
        shape, data = [0, 2**31 - 1, 2**31 - 1, 0] if kind == "absurd" else [0, 3, 0, 1], []
    headers = {"x-request-id": number} | (
        {"timeout-micros": rng.choice([0, 300, 5000])} if "expiring" in kind else {}
    )
    if kind == "health":
        return head("/v2/health/live", headers, "GET"), statuses, None
    body = json.dumps({"id": str(number), "inputs": [tensor("x", "UINT8", shape, data)]}).encode()
    return post("/v2/models/stats/infer", body, headers), statuses, data


@pytest.mark.parametrize("seed", range(6))
async def test_each_request_gets_exactly_one_reply_its_own_and_nothing_stays_open(site, repository, seed):
    rng, sent = random.Random(seed), {Caller(site): [] for _ in range(6)}
    for number in range(120):
        caller = rng.choice([caller for caller in sent if not caller.is_closed])
        request, *expected = any_request(rng, number)
        cut = rng.randrange(1, len(request))
        caller.send(request[:cut], request[cut:])
        sent[caller].append((number, *expected))
        await rng.choice([settle, settle, lambda: asyncio.sleep(0), lambda: asyncio.sleep(0.002)])()
        if rng.random() < 0.1:
            caller.hang_up()
            sent[Caller(site)] = []
    await until(lambda: all(caller.is_closed or len(caller.replies) >= len(sent[caller]) for caller in sent))
    await asyncio.sleep(0.03)  # for any reply too many

    for caller, requests in sent.items():
        assert len(caller.replies) <= len(requests)
        for (status, reply_head, body), (number, statuses, data) in zip(
            caller.replies, requests, strict=False
        ):
            assert status in statuses
            assert b"x-request-id: %d\r\n" % number in reply_head
            if status == 200 and data is not None:
                assert (json.loads(body)["id"], json.loads(body)["outputs"][0]["data"]) == (str(number), data)
    model = repository.find("stats")
    assert (model._dispatcher.open.jobs, model.status.queued_rows, site.budget.buffered_bytes) == ({}, 0, 0)
    assert not any(endpoint.calls._calls for endpoint in site.router._endpoints._made.values())


@pytest.mark.parametrize("path", ["/v2/models/stats", "/v1/models/stats"])
async def test_a_model_named_like_a_route_is_not_shadowed(site, path):
    caller = Caller(site).send(head(path, method="GET"))
    await until(lambda: caller.received)

    assert json.loads(caller.replies[0][2])["name"] == "stats"


async def test_very_unequal_rows_are_answered_without_padding_or_else_refused(site):
    counts = [300_000] + [0] * 900
    status, reply = await call(site, "/v1/models/search:predict", {"instances": counts})
    assert (status, [row["hits"] for row in reply["predictions"]]) == (200, [list(range(n)) for n in counts])

    for path, message in (
        ("/v1/models/search:predict", {"inputs": counts}),
        ("/v2/models/search/infer", {"inputs": [tensor("n", "INT64", [901], counts)]}),
    ):
        status, reply = await call(site, path, message)
        assert (status, "padding" in reply["error"]) == (413, True)


SEARCH, ASKS_FOR_32_MIB = "/v1/models/search:predict", {"instances": [2**22]}


@pytest.fixture
def stuck_helpers(site, monkeypatch):
    """The work that has been sent to a helper process. None of it ever ends."""
    sent = []

    async def never(*work):
        sent.append(work)
        await asyncio.Future()

    monkeypatch.setattr(site.router._large._offloader, "run", never)
    return sent


async def test_an_answer_that_waits_to_be_encoded_is_counted(site, stuck_helpers):
    first = Caller(site).send(post(SEARCH, json.dumps(ASKS_FOR_32_MIB).encode()))
    await until(lambda: site.budget.buffered_bytes > 2**25)

    status, reply = await call(site, SEARCH, ASKS_FOR_32_MIB)
    assert (status, "max_buffered_bytes" in reply["error"]) == (500, True)
    assert (await call(site, SEARCH, {"instances": [1]}))[0] == 200

    first.hang_up()
    await until(lambda: site.budget.buffered_bytes == 0)


async def test_an_answer_that_waits_to_be_encoded_keeps_its_deadline(site, stuck_helpers):
    headers = {"timeout-micros": LONGEST_STALL_S * 10**6}
    status, _ = await call(site, SEARCH, {"instances": [2**20]}, headers)

    assert (status, len(stuck_helpers), site.budget.buffered_bytes) == (504, 1, 0)


async def test_a_huge_body_is_parsed_in_another_process_even_to_find_its_model(site, monkeypatch):
    offloader, calls = site.router._large._offloader, []
    monkeypatch.setattr(offloader, "run", lambda *all, run=offloader.run: calls.append(1) or run(*all))

    status, _ = await call(site, "/v1/embeddings", {"input": "a" * 2**23, "model": "nope"})

    assert (status, calls) == (404, [1])
