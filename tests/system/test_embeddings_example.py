import asyncio
import runpy

import numpy as np
import pytest

import unbatch
from tests.support.docs_examples import REPOSITORY
from tests.support.serving import http_client, wait_until
from unbatch_client import AsyncClient

EXAMPLE = REPOSITORY / "examples/embeddings/model.py"
TEXTS = [
    "",
    "Grüße aus Köln, 你好 🌍",
    "far more words than the model reads " * 60,
    *(f"Order {number} arrived {'very ' * (number % 9)}late." for number in range(45)),
]


@pytest.fixture(scope="module")
def plain_model():
    return runpy.run_path(str(EXAMPLE))["Embeddings"]()


@pytest.fixture(scope="module")
def server(plain_model):  # after plain_model, which does the downloading with no time limit
    with unbatch.Server(str(EXAMPLE), port=0) as server, http_client(server.url) as http:
        # On a slow machine, the independence check goes on after start-up.
        wait_until(lambda: "dynamic_batching" in http.get("/v2/models/embeddings/config").json())
        yield server


async def test_concurrent_answers_match_the_model_run_alone(server, plain_model):
    async with AsyncClient(server.url) as client:
        answers = await asyncio.gather(*(client.infer("embeddings", {"text": text}) for text in TEXTS))

    for text, answer in zip(TEXTS, answers, strict=True):
        np.testing.assert_allclose(answer["embedding"], plain_model([text])[0], rtol=0, atol=1e-4)
    assert max(answer.batch_size for answer in answers) > 1


def test_vectors_have_unit_length_and_follow_meaning(plain_model):
    vectors = plain_model(["A dog barks loudly.", "The puppy is making noise.", "Interest rates rose."])
    dog, puppy, rates = vectors

    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert dog @ puppy > dog @ rates + 0.3
