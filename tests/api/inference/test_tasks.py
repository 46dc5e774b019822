"""Rerank, TEI's routes, and token ids: the routes whose path names no model."""

import asyncio
import json

import httpx
import numpy as np
import pytest

import unbatch
from unbatch.api.protocols.addressing import only_suitable
from unbatch_client.errors import InvalidArgument

DOCUMENTS = ["a", "none", "a b", "b é"]
RANKING = [(2, 1), (0, 0.5), (3, 0.5), (1, 0)]


async def answer(http, path, **message):
    reply = await http.post(path, json=message)
    assert reply.status_code == 200, reply.text
    return reply.json()


async def test_coheres_v2_form(http):
    reply = await answer(http, "/v2/rerank", model="overlap", query="a b", documents=DOCUMENTS, top_n=None)

    assert reply["results"] == [{"index": at, "relevance_score": score} for at, score in RANKING]
    assert reply.keys() == {"id", "results", "meta", "model", "usage"}


@pytest.mark.parametrize("path", ["/v1/rerank", "/rerank"])
async def test_jinas_form_returns_documents_unless_told_not_to(http, path):
    message = {"query": "a b", "documents": [{"text": "a", "id": 7}, "none", "b a é"], "top_n": 2}

    assert (await answer(http, path, **message))["results"] == [
        {"index": 2, "relevance_score": 1, "document": {"text": "b a é"}},
        {"index": 0, "relevance_score": 0.5, "document": {"text": "a", "id": 7}},
    ]
    assert "document" not in (await answer(http, path, **message, return_documents=False))["results"][0]


async def test_rank_fields_choose_what_is_read(http):
    documents = [{"title": "a", "body": "c", "text": "b"}, {"title": "a", "body": "b"}]
    reply = await answer(http, "/v1/rerank", query="a b", documents=documents, rank_fields=["title", "body"])

    assert [(each["index"], each["relevance_score"]) for each in reply["results"]] == [(1, 1), (0, 0.5)]


async def test_teis_form(http):
    options = {"truncate": True, "truncation_direction": "Right", "raw_scores": False}
    reply = await answer(http, "/rerank", query="a b", texts=DOCUMENTS, **options)
    assert reply == [{"index": at, "score": score} for at, score in RANKING]

    reply = await answer(http, "/rerank", query="a b", texts=DOCUMENTS, return_text=True)
    assert [each["text"] for each in reply] == [DOCUMENTS[at] for at, _ in RANKING]


async def test_an_option_reaches_a_model_that_has_such_a_parameter(http):
    assert await answer(http, "/rerank", query="b", texts=["a b"], max_tokens_per_doc=1) == [
        {"index": 0, "score": 0}
    ]


async def test_callers_who_share_a_batch_get_their_own_documents(http):
    def ask(n):
        return answer(http, "/v1/rerank", query=f"{n}", documents=["x"] * n + [f"{n}"], top_n=1)

    assert [reply["results"] for reply in await asyncio.gather(*map(ask, range(5)))] == [
        [{"index": n, "relevance_score": 1, "document": {"text": f"{n}"}}] for n in range(5)
    ]


async def test_a_large_request_finds_its_model_and_its_best_document(http):
    documents = ["x " * 40] * 4999 + ["a"]

    assert (await answer(http, "/v1/rerank", query="a", documents=documents, top_n=1))["results"] == [
        {"index": 4999, "relevance_score": 1, "document": {"text": "a"}}
    ]


async def test_a_greater_priority_waits_behind_a_request_that_states_none(http, repository, monkeypatch):
    model, priorities = repository.find("overlap"), []

    def submit_many(requests, sink, submit=model.submit_many):
        priorities.extend(request.priority for request in requests)
        submit(requests, sink)

    monkeypatch.setattr(model, "submit_many", submit_many)
    for priority in (None, 0, 999):
        await answer(http, "/v2/rerank", query="a", documents=["a"], priority=priority)

    assert priorities == [1, 1, 1000]


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"query": None}, 400, "'query' is None"),
        ({"query": "\ud800"}, 400, "not valid Unicode"),
        ({"documents": []}, 400, "one or more strings"),
        ({"documents": ["a", 1]}, 400, "Document 1 is 1"),
        ({"documents": [{"title": "a"}]}, 400, "'rank_fields': ['text']"),
        ({"documents": [{"text": "a", "id": "\ud800"}]}, 400, "can't be returned"),
        ({"texts": ["a"]}, 400, "both 'documents' and 'texts'"),
        ({"rank_fields": "text"}, 400, "must be a list of strings"),
        ({"top_n": 0}, 400, "'top_n' is 0"),
        ({"top_k": 1}, 400, "no parameter 'top_k'"),
        ({"return_documents": "no"}, 400, "must be true or false"),
        ({"model": "embed"}, 400, "doesn't turn the str inputs 'query' and 'document' into one float"),
        ({"model": "rerank-v3.5"}, 404, "unknown model: 'rerank-v3.5'"),
        ({"documents": [""] * 10_001}, 413, "the limit is 10000"),
        ({"query": "a" * 2**17, "documents": [""] * 1000}, 413, "go with each of 1000 documents"),
    ],
)
async def test_a_mistake_is_named_where_each_client_looks(http, fields, status, cause):
    reply = await http.post("/v1/rerank", content=json.dumps({"query": "a", "documents": ["a"]} | fields))

    assert (reply.status_code, reply.json()["error_type"]) == (status, "Validation")
    assert cause in reply.json()["error"] and cause in reply.json()["message"]


async def test_embed_gives_unit_vectors_unless_told_not_to(http):
    vectors = await answer(http, "/embed", model="embed", inputs=["abc", ""], scale=0.05, prompt_name=None)
    np.testing.assert_allclose(vectors, [[0.6, 0.8], [0, 1]], rtol=1e-6)

    assert await answer(http, "/embed", model="embed", inputs="abc", normalize=False) == [[3, 0.2]]
    assert await answer(http, "/embed", model="tokens", inputs=[[0], [9]]) == [[0, 0], [1, 0]]


@pytest.mark.parametrize(("ids", "sums"), [([4, 5], [9]), ([[4, 5], [6], [1, 2]], [9, 6, 3])])
async def test_token_ids_reach_a_model_that_takes_them(http, ids, sums):
    reply = await answer(http, "/v1/embeddings", model="tokens", input=ids)

    assert [each["embedding"][0] for each in reply["data"]] == sums


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "give one as 'model': embed, tokens"),
        ({"model": "tokens"}, "takes token ids"),
        ({"model": "tokens", "inputs": [1, 2**40]}, "doesn't fit int32"),
        ({"model": "embed", "prompt_name": "query"}, "no parameter 'prompt_name'"),
    ],
)
async def test_a_mistake_in_embed_is_named(http, fields, cause):
    reply = await http.post("/embed", json={"inputs": "a"} | fields)

    assert reply.status_code == 400
    assert cause in reply.json()["error"]


def test_a_server_with_no_suitable_model_says_what_one_must_do():
    with pytest.raises(InvalidArgument, match="a model that can rank, and the server has none"):
        only_suitable([], "rank")


async def test_health_and_info(site, http, monkeypatch):
    first, named = (await http.get("/info")).json(), (await http.get("/info?model=overlap")).json()
    assert (first["model_id"], *first["model_type"]) == ("embed", "embedding")
    assert (named["model_id"], *named["model_type"]) == ("overlap", "reranker")
    assert (await http.get("/info?model=pair")).status_code == 404

    monkeypatch.setattr(site.access, "api_key", b"key")
    assert [(await http.get(path)).status_code for path in ("/health", "/info")] == [200, 401]
    monkeypatch.setattr(site, "is_draining", True)
    assert (await http.get("/health")).status_code == 503


@pytest.mark.parametrize(
    ("path", "names"),
    [("/v1/embeddings", ["embed", "tokens"]), ("/embed", ["embed", "tokens"]), ("/v2/rerank", ["overlap"])],
)
async def test_the_docs_have_a_working_example_for_each_model_that_suits(http, path, names):
    operation = (await http.get("/openapi.json")).json()["paths"][path]["post"]
    examples = operation["requestBody"]["content"]["application/json"]["examples"]

    assert [name for name, each in examples.items() if await answer(http, path, **each["value"])] == names


def test_a_request_that_names_no_model_goes_to_a_pipeline_rather_than_its_step():
    @unbatch.model(inputs={"text": "str"}, outputs={"ids": "int32[2]"}, per_row=True)
    def tokenize(text):
        return [len(text), 1]

    @unbatch.model(inputs={"ids": "int32[2]"}, outputs={"vector": "float32[2]"})
    def network(ids):
        return ids

    with unbatch.Server(network, unbatch.pipeline(tokenize, network, name="both"), port=0) as server:
        reply = httpx.post(f"{server.url}/embed", json={"inputs": "abc", "normalize": False})
        assert (reply.json(), httpx.get(f"{server.url}/info").json()["model_id"]) == ([[3, 1]], "both")
