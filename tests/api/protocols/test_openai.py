import gzip
import json

import numpy as np
import openai
import pytest

from tests.support.scraping import metric


def vectors(response):
    return [item.embedding for item in response.data]


def test_the_clients_default_is_base64_of_float32(client):
    response = client.embeddings.create(model="embed", input=["banana", "é"], user="someone")

    assert vectors(response) == np.float32([[6, 3, 0.1], [1, 0, 0.1]]).tolist()
    assert [item.index for item in response.data] == [0, 1]
    assert (response.model, response.usage.total_tokens) == ("embed", 0)


def test_floats_are_sent_when_asked_for_or_when_nothing_is(client, http):
    assert vectors(client.embeddings.create(model="embed", input="a", encoding_format="float")) == [
        [1, 1, 0.1]
    ]
    reply = http.post("/v1/embeddings", json={"model": "embed", "input": "a", "dimensions": None}).json()
    assert reply["data"] == [{"object": "embedding", "index": 0, "embedding": [1, 1, 0.1]}]


def test_dimensions_and_extra_fields_reach_the_model(client):
    response = client.embeddings.create(
        model="shortened", input=["a b", "c"], dimensions=2, extra_body={"offset": 0.5}
    )
    assert vectors(response) == [[3.5, 4.5], [1.5, 2.5]]
    assert response.usage.prompt_tokens == 3


def test_dimensions_may_state_a_fixed_size(client):
    assert len(vectors(client.embeddings.create(model="embed", input="a", dimensions=3))[0]) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"dimensions": 2}, "'dimensions' is 2, but model 'embed' gives float64[3]"),
        ({"input": [1, 2]}, "check_embedding_ctx_length=False"),
        ({"input": [[1, 2]]}, "token arrays"),
        ({"input": []}, "one or more strings"),
        ({"input": ["a", None]}, "one or more strings"),
        ({"input": "refuse"}, "Not that one."),
        ({"encoding_format": "int8"}, "'encoding_format' is 'int8'"),
        ({"extra_body": {"normalize": True}}, "no parameter 'normalize'"),
        ({"model": "affine"}, "doesn't turn one string into one float vector"),
        ({"model": None}, "give one as 'model': embed, shortened"),
        ({"model": 1}, "'model' is 1"),
        ({"extra_body": {"user": json.loads("[" * 10 + "]" * 10)}}, "the limit is 10"),
        ({"extra_headers": {"Timeout-Micros": "soon"}}, "must be a whole number"),
    ],
)
def test_a_mistake_is_named_in_openais_form(client, arguments, cause):
    with pytest.raises(openai.BadRequestError) as raised:
        client.embeddings.create(**{"model": "embed", "input": "a"} | arguments)
    assert cause in raised.value.body["message"]
    assert raised.value.type == "invalid_request_error"


def test_an_unknown_model(client):
    with pytest.raises(openai.NotFoundError) as raised:
        client.embeddings.create(model="nope", input="a")
    assert raised.value.code == "model_not_found"


def test_a_failing_request_is_not_retried(client, http):
    before = metric(http, "requests_total", model="embed", outcome="model_error")
    with pytest.raises(openai.InternalServerError):
        client.embeddings.create(model="embed", input="fail")
    assert metric(http, "requests_total", model="embed", outcome="model_error") == before + 1


def test_too_many_strings(client):
    with pytest.raises(openai.APIStatusError, match="max_strings") as raised:
        client.embeddings.create(model="embed", input=["a"] * 6001)
    assert raised.value.status_code == 413


def test_a_large_compressed_request_keeps_its_order(http):
    lengths = [index % 200 for index in range(5000)]
    body = json.dumps({"input": ["b" * length for length in lengths], "model": "embed"}).encode()
    reply = http.post("/v1/embeddings", content=gzip.compress(body), headers={"Content-Encoding": "gzip"})
    assert [item["embedding"][0] for item in reply.json()["data"]] == lengths


def test_a_deadline_holds_while_the_model_is_being_found(client):
    with pytest.raises(openai.InternalServerError, match="still being decoded") as raised:
        client.embeddings.create(model="nope", input="a" * 2**21, extra_headers={"Timeout-Micros": "1"})
    assert raised.value.status_code == 504


def test_models(client):
    assert {"embed", "team/count"} <= {model.id for model in client.models.list()}
    assert client.models.retrieve("team/count").id == "team/count"
    with pytest.raises(openai.NotFoundError) as raised:
        client.models.retrieve("nope")
    assert "unknown model: 'nope'" in raised.value.body
