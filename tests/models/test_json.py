"""JSON values and pydantic's types, through every door."""

import asyncio
import json
import math
from datetime import date
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
from pydantic import BaseModel, Field, TypeAdapter

import unbatch
from tests.models.json_models import Item, Order
from tests.support.serving import http_client, tensor
from unbatch.models.json_samples import sample_value
from unbatch_client import Client
from unbatch_client.load.verify import Verifier
from unbatch_client.wire.json_rows import json_rows

MODELS = Path(__file__).with_name("json_models.py")
VALUES = [{"a": [1, 2.5, None]}, [[1], [2, 3]], "é\n", '"quoted"', None, True, 2**70, {"b64": "AA=="}, {}, []]
ORDER = {"items": [{"name": "tea", "count": 2}]}


@pytest.fixture(scope="module")
def server():
    with unbatch.Server(str(MODELS), port=0) as server:
        yield server


@pytest.fixture(scope="module")
def http(server):
    with http_client(server.url) as http:
        yield http


def predict(http, model, query="", **body):
    return http.post(f"/v1/models/{model}:predict{query}", content=json.dumps(body)).json()


def test_predict_carries_plain_json(http):
    values = [*VALUES, {"same": 1}, {"doc": 1, "more": 2}]
    named = [{"doc": value} for value in values]

    assert predict(http, "echo", instances=values) == {"predictions": values}
    assert predict(http, "echo", instances=named) == {"predictions": values}
    assert predict(http, "echo", inputs={"doc": values}) == {"outputs": values}
    assert predict(http, "echo", inputs={"a": [1]}) == {"outputs": {"a": [1]}}
    assert predict(http, "echo", instances=["arrays", math.inf]) == {
        "predictions": [{"a": [0, 1], "b": 0.5}, math.inf]
    }


def test_a_list_is_one_value_beside_a_single_example(http):
    answer = predict(http, "orders", inputs={"order": ORDER, "note": [1, 2]})["outputs"]

    assert (answer["items"], answer["note"]) == (ORDER["items"], [1, 2])


def test_typed_values_and_defaults(http):
    first, second = predict(http, "orders", instances=[ORDER, {"order": ORDER, "scale": 3, "note": 0}])[
        "predictions"
    ]

    assert (first["items"], first["note"]) == (ORDER["items"], ["none"])
    assert (second["items"], second["note"]) == ([{"name": "tea", "count": 6}], 0)


@pytest.mark.parametrize(
    ("model", "instance", "status", "message"),
    [
        (
            "orders",
            {"items": [{"name": "tea"}]},
            400,
            "'order' is not valid at ['items'][0]['count']: Field req",
        ),
        ("orders", 3, 400, "Input 'order' is not valid, which is 3: Input should be an object."),
        ("orders", {"order": ORDER, "scale": -1}, 500, "Output 'items' (json) is not valid at [0]['count']"),
        ("echo", "odd", 500, "Output 'same' (json) can't be written as JSON"),
        ("echo", "\ud800", 400, "Input 'doc' can't be written as JSON"),
    ],
)
def test_a_bad_value_is_explained(http, model, instance, status, message):
    response = http.post(f"/v1/models/{model}:predict", content=json.dumps({"instances": [instance]}))

    assert response.status_code == status
    assert message in response.json()["error"]


def test_v2_carries_json_text(http):
    def infer(text):
        return http.post("/v2/models/echo/infer", json={"inputs": [tensor("doc", "BYTES", [1], [text])]})

    assert infer('{"a": 1}').json()["outputs"] == [
        tensor("same", "BYTES", [1], ['{"a":1}']) | {"parameters": {"content_type": "json"}}
    ]
    for text in ("{oops", "", "[" * 5000):
        assert infer(text).status_code == 400
        assert "which is not JSON text" in infer(text).json()["error"]


@pytest.mark.parametrize("binary", [True, False])
def test_the_client_parses_it(server, binary):
    with Client(server.url, binary=binary) as client:
        assert client.infer("echo", {"doc": VALUES})["same"] == VALUES
        assert client.infer("echo", {"a": 1})["same"] == {"a": 1}
        assert client.infer("echo", np.array([{"a": 1}]))["same"] == [{"a": 1}]
        assert [result["same"] for result in client.map("echo", VALUES, rows_per_request=4)] == VALUES
        assert client.infer("orders", {"order": Order(**ORDER), "note": [1, 2]})["note"] == [1, 2]
        assert client.infer("echo", "x", parameters={"tags": np.arange(2)})["same"] == [0, 1]
        assert json.loads(client.metadata("orders").inputs["order"].schema) == Order.model_json_schema()


def test_a_list_parameter_in_a_body_or_a_url(http):
    assert predict(http, "echo", inputs=0, parameters={"tags": [1, 2]}) == {"outputs": [1, 2]}
    for query, tags in {"?tags=1&tags=2": [1, 2], "?tags=[1,2]": [1, 2], "?tags=1": [1]}.items():
        assert predict(http, "echo", query, inputs=0) == {"outputs": tags}


def test_the_docs_hold_the_schemas_and_examples_that_work(http):
    docs = http.get("/openapi.json").json()
    reply = docs["paths"]["/v1/models/orders:predict"]["post"]["responses"]["200"]["content"][
        "application/json"
    ]
    reference = reply["schema"]["properties"]["predictions"]["items"]["properties"]["items"]["items"]["$ref"]

    assert docs["components"]["schemas"][reference.rpartition("/")[2]] == Item.model_json_schema()
    for name in ("echo", "orders"):
        for path in (f"/v1/models/{name}:predict", f"/v2/models/{name}/infer"):
            examples = docs["paths"][path]["post"]["requestBody"]["content"]["application/json"]["examples"]
            assert http.post(path, json=examples[name]["value"]).status_code == 200
        assert http.get(f"/v1/models/{name}/metadata").status_code == 200


async def test_an_engine_takes_and_gives_plain_values():
    async with unbatch.Engine(f"{MODELS}:Orders") as engine:
        one, bad, two = await asyncio.gather(
            engine.infer({"order": Order(**ORDER), "note": [1]}),
            engine.infer({"order": [ORDER, {}]}),
            engine.infer({"order": [ORDER, {"items": []}]}),
            return_exceptions=True,
        )

    assert (one["items"], one["note"]) == (ORDER["items"], [1])
    assert isinstance(bad, unbatch.InvalidArgument) and str(bad).startswith("Row 1: Input 'order' is not")
    assert [one["calls"].tolist(), two["calls"].tolist()] == [1, [1, 1]]  # one batch, run once
    assert two["items"] == [ORDER["items"], []]


class Tree(BaseModel):
    children: list["Tree"]
    parent: "Tree | None"


@pytest.mark.parametrize(
    "declared",
    [
        Order,
        Tree,
        tuple[date, bool, None],
        dict[str, float],
        Annotated[list[Annotated[int, Field(gt=5)]], Field(min_length=3)],
        Annotated[float, Field(gt=0, lt=1)],
        Annotated[str, Field(max_length=2)],
    ],
    ids=str,
)
def test_a_sample_fits_its_type(declared):
    adapter = TypeAdapter(declared)
    text = json.dumps(sample_value(adapter.json_schema()))

    assert json.loads(adapter.dump_json(adapter.validate_json(text), exclude_unset=True)) == json.loads(text)


def test_the_load_tester_allows_for_rounding_inside_json():
    verifier = Verifier([{"y": json_rows([{"label": "a", "score": 0.5}])}], None)

    def differs(label, score):
        return bool(verifier.difference(0, {"y": json_rows([{"label": label, "score": score}])}))

    assert [differs("a", 0.5000001), differs("a", 0.6), differs("b", 0.5)] == [False, True, True]
