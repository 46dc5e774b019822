"""examples/ner gives each caller what transformers gives for that text alone."""

import asyncio

import pytest
from transformers import pipeline

from tests.support.docs_examples import REPOSITORY
from tests.support.serving import ServerProcess
from unbatch_client import AsyncClient

TEXTS = [
    "Ada Lovelace was born in London.",
    "",
    "nothing to find here",
    "Zoë Müller left Siemens in Munich for the United Nations.",
    "The Danube flows through Vienna and Budapest.",
    "Marie Curie won the Nobel Prize twice.",
    "It rained all day. " * 120 + "Then Alan Turing came to Manchester.",
]


@pytest.fixture(scope="module")
def expected():
    find = pipeline("token-classification", "dslim/bert-base-NER", aggregation_strategy="first", stride=64)
    return [
        [entity | {"score": pytest.approx(entity["score"], abs=1e-4)} for entity in find(text)]
        for text in TEXTS
    ]


@pytest.fixture(scope="module")
def server(expected):  # which downloads the weights first
    with ServerProcess(REPOSITORY / "examples/ner/model.py") as server:
        yield server


def test_predict_gives_plain_json(server, expected):
    path = "/v1/models/ner:predict"
    places = server.http.post(f"{path}?groups=LOC", json={"instances": TEXTS[:1]}).json()

    assert server.http.post(path, json={"instances": TEXTS}).json() == {"predictions": expected}
    assert places == {"predictions": [expected[0][1:]]}
    assert [entity["word"] for entity in expected[-1]] == ["Alan Turing", "Manchester"]


async def test_callers_share_batches_and_get_their_own_entities(server, expected):
    async with AsyncClient(server.url) as client:
        results = await asyncio.gather(*(client.infer("ner", text) for text in TEXTS * 2))

    assert [result["entities"] for result in results] == expected * 2
    assert max(result.batch_size for result in results) > 1
