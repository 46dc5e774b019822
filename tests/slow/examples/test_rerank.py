"""examples/rerank gives each document the score that transformers gives that pair alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import pipeline

from tests.support.docs_examples import REPOSITORY
from tests.support.serving import ServerProcess, batch_size

QUERIES = ["Why is the sky blue?", "Where is Paris?", "who wrote the first program"]
DOCUMENTS = [
    "Paris is the capital of France.",
    "Air scatters blue light more than red, which makes the sky look blue.",
    "Ada Lovelace wrote the first computer program.",
    "Zoë likes the sky. " * 150,
]


@pytest.fixture(scope="module")
def score():
    classify = pipeline("text-classification", "cross-encoder/ms-marco-MiniLM-L6-v2", truncation=True)
    return lambda query, function: [
        classify({"text": query, "text_pair": each}, function_to_apply=function)["score"]
        for each in DOCUMENTS
    ]


@pytest.fixture(scope="module")
def http(score):  # which downloads the weights first
    with ServerProcess(REPOSITORY / "examples/rerank/model.py") as server:
        yield server.http


def test_callers_share_batches_and_get_their_own_rankings(http, score):
    def rerank(query):
        return http.post("/v2/rerank", json={"query": query, "documents": DOCUMENTS})

    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(rerank, QUERIES * 2))

    for query, reply in zip(QUERIES * 2, replies, strict=True):
        scores = {each["index"]: each["relevance_score"] for each in reply.json()["results"]}
        assert scores == pytest.approx(dict(enumerate(score(query, "sigmoid"))), rel=1e-3)
        assert reply.json()["usage"]["total_tokens"] > 512
    assert [reply.json()["results"][0]["index"] for reply in replies] == [1, 0, 2] * 2
    assert max(map(batch_size, replies)) > 1


def test_raw_scores_are_the_logits(http, score):
    reply = http.post("/rerank", json={"query": QUERIES[0], "texts": DOCUMENTS, "raw_scores": True})

    logits = sorted(score(QUERIES[0], "none"), reverse=True)
    assert [each["score"] for each in reply.json()] == pytest.approx(logits, abs=1e-3)
