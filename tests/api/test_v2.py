"""The protocol's details, with bodies written by hand."""

import json
import re

import numpy as np
import pytest

from tests.support.serving import tensor
from unbatch.workers.long_text import LONG_TEXT_CHARS


def echo(server, name, datatype, data, shape=(1, 1)):
    """`data` is JSON text, so that it can hold what json.dumps wouldn't write."""
    message = {"inputs": [tensor(name, datatype, shape, "DATA")], "outputs": [{"name": f"same_{name}"}]}
    return server.http.post("/v2/models/echo/infer", content=json.dumps(message).replace('"DATA"', data))


@pytest.mark.parametrize(
    ("name", "datatype", "data", "expected"),
    [
        ("float32", "INT64", "[3]", 3.0),
        ("float32", "FP32", "[3]", 3.0),
        ("float32", "FP64", "[0.1]", 0.1),
        ("float32", "FP32", "[[0.5]]", 0.5),
        ("float32", "FP32", "[NaN]", "NaN"),
        ("float32", "FP32", "[null]", "NaN"),
        ("float32", "FP32", '["-Infinity"]', "-Infinity"),
        ("float32", "FP64", "[Infinity]", "Infinity"),
        ("float64", "FP64", "[100000000000000000000000]", 1e23),
        ("uint8", "INT64", "[255]", 255),
        ("uint8", "UINT8", "[2.0]", 2),
        ("int64", "INT64", "[[9007199254740993]]", 2**53 + 1),
        ("bfloat16", "FP32", "[1.5]", 1.5),
    ],
)
def test_a_value_that_fits_is_accepted(server, name, datatype, data, expected):
    assert echo(server, name, datatype, data).json()["outputs"][0]["data"] == [expected]


@pytest.mark.parametrize(
    ("name", "datatype", "data", "message"),
    [
        ("uint8", "UINT8", "[1.5]", "holds 1.5, which doesn't fit uint8"),
        ("uint8", "UINT8", "[300]", "holds 300"),
        ("uint8", "INT32", "[-1]", "holds -1"),
        ("uint8", "UINT8", "[true]", "holds True"),
        ("int64", "INT64", "[9223372036854775808]", "holds 9223372036854775808"),
        ("int64", "FP64", "[9223372036854775808]", "holds 9.2"),
        ("int64", "INT64", "[null]", "holds None"),
        ("int64", "INT64", "[NaN]", "holds nan"),
        ("float32", "FP32", "[1e39]", "holds 1e+39, which doesn't fit float32"),
        ("float32", "FP64", "[1e39]", "holds 1e+39"),
        ("float64", "FP64", "[1e999]", "holds a number too large"),
        ("float16", "FP16", "[70000]", "holds 70000"),
        ("float32", "FP32", '["1"]', "holds '1'"),
        ("float32", "BYTES", '["1"]', "holds b'1'"),
        ("str", "BYTES", "[1]", "holds 1"),
        ("str", "BYTES", '["\\ud800"]', "not valid Unicode"),
        ("float32", "FP32", "[1, 2]", "has 2 values, but its shape [1, 1] needs 1"),
        ("float32", "FLOAT", "[1]", "has datatype 'FLOAT'"),
    ],
)
def test_a_value_that_does_not_fit_is_a_400_that_names_it(server, name, datatype, data, message):
    response = echo(server, name, datatype, data)

    assert (response.status_code, response.headers["content-type"]) == (400, "application/json")
    assert response.json()["error"].startswith(f"Input '{name}' ")
    assert message in response.json()["error"]


def test_a_very_long_text_survives_beside_a_short_one(server):
    texts = ["é\0" * LONG_TEXT_CHARS, "short"]

    reply = echo(server, "str", "BYTES", json.dumps(texts, ensure_ascii=False), (1, 2))

    assert reply.json()["outputs"][0]["data"] == texts


def test_nested_data_must_match_its_shape(server):
    assert "is nested as [1, 2]" in echo(server, "int8", "INT8", "[[1, 2]]", (2, 1)).json()["error"]


def test_every_reply_says_how_its_time_was_spent(server):
    timing = r"queue;dur=\d+\.\d+, compute;dur=\d+\.\d+, batch;desc=(\d+)"

    assert (
        re.fullmatch(timing, echo(server, "int8", "INT8", "[1, 2]", (2, 1)).headers["server-timing"])[1]
        == "2"
    )
    assert re.fullmatch(timing, echo(server, "int8", "INT8", "[999]").headers["server-timing"])[1] == "0"


LATE = {503, 504}  # 503 if the worker happens to be busy, so that it is foreseen


@pytest.mark.parametrize(
    ("parameters", "headers", "statuses"),
    [
        ({"timeout_micros": 1}, {}, LATE),
        ({"timeout": 1}, {}, LATE),
        ({"timeout": 0}, {}, {200}),
        ({"timeout_micros": 10**9}, {"Timeout-Micros": "1"}, LATE),
        ({"timeout_micros": -1}, {}, {400}),
        ({}, {"Timeout-Micros": "soon"}, {400}),
        ({"priority": "high"}, {}, {400}),
    ],
)
def test_the_ways_to_state_a_deadline(server, parameters, headers, statuses):
    message = {"inputs": [tensor("x", "INT64", [1, 1], [1])], "parameters": parameters}

    assert server.http.post("/v2/models/negate/infer", json=message, headers=headers).status_code in statuses


def test_a_raw_tensor_needs_no_json(server):
    headers = {"Inference-Header-Content-Length": "0"}
    response = server.http.post("/v2/models/negate/infer", content=np.arange(3).tobytes(), headers=headers)

    json_length = int(response.headers["inference-header-content-length"])
    assert json.loads(response.content[:json_length])["outputs"][0]["shape"] == [1, 3]
    assert np.frombuffer(response.content[json_length:], np.int64).tolist() == [0, -1, -2]


def negate_text(server, text):
    return server.http.post("/v2/models/negate/infer", content=text)


def test_a_repeated_form_of_json_gets_its_own_values_and_checks(server):
    form = '{"inputs": [{"name": "x", "datatype": "INT64", "shape": [1, 2], "data": %s}]}'

    for data in ("[1, 2]", "[3, 4]", "[5.0, 6]", "[[7, 8]]", "[9007199254740993, 0]"):
        negated = negate_text(server, form % data).json()["outputs"][0]["data"]
        assert negated == [-value for value in np.ravel(json.loads(data)).tolist()]
    for data in ("[1]", "[1, 2, 3]", "[]", "[1.5, 2]", "[true, 2]", '["]", 2]', "[1, 9223372036854775808]"):
        assert negate_text(server, form % data).status_code == 400


@pytest.mark.parametrize(
    "form",
    [
        '{"data": [%d], "inputs": [{"name": "x", "datatype": "INT64", "shape": [1, 1], "data": [7]}]}',
        '{"inputs": [{"name": "x", "datatype": "INT64", "shape": [1, 1], "data": [%d], "data": [7]}]}',
    ],
)
def test_another_list_is_never_taken_for_the_data(server, form):
    for decoy in (7, 1, 2):
        assert negate_text(server, form % decoy).json()["outputs"][0]["data"] == [-7]


def test_json_of_another_type_is_converted_and_checked_every_time(server):
    form = '{"inputs": [{"name": "x", "datatype": "UINT64", "shape": [1, 1], "data": [%d]}]}'

    for _ in range(2):  # a form is remembered only once it has come twice
        assert [negate_text(server, form % value).status_code for value in (1, 2**63, 2)] == [200, 400, 200]


def post_binary(server, model, name, datatype, values, **fields):
    """The JSON ahead of the values is the same from call to call, so the server may remember it."""
    described = {"name": name, "datatype": datatype, "shape": [1, 2]}
    size = {"parameters": {"binary_data_size": 2 * values.itemsize}}
    text = json.dumps({"inputs": [described | size], **fields}).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    return server.http.post(f"/v2/models/{model}/infer", content=text + values.tobytes(), headers=headers)


def test_a_repeated_form_of_request_gets_its_own_values_and_checks(server):
    def negate(*values):
        return post_binary(server, "negate", "x", "INT64", np.int64(values))

    for first in range(3):
        assert negate(first, 7).json()["outputs"][0]["data"] == [-first, -7]
    assert negate(1).status_code == 400
    assert negate(1, 2, 3).status_code == 400


@pytest.mark.parametrize(
    ("name", "datatype", "fitting", "unfitting"),
    [
        ("bool", "BOOL", np.uint8([1, 0]), np.uint8([1, 2])),
        ("uint8", "INT32", np.int32([1, 0]), np.int32([1, 300])),
        ("uint8", "INT8", np.int8([1, 0]), np.int8([1, -1])),
        ("float32", "FP64", np.float64([1, 0]), np.float64([1, 1e39])),
    ],
)
def test_converted_values_are_checked_every_time(server, name, datatype, fitting, unfitting):
    def send(values):
        return post_binary(server, "echo", name, datatype, values, outputs=[{"name": f"same_{name}"}])

    for _ in range(2):
        assert send(fitting).json()["outputs"][0]["data"] == [1, 0]
        assert send(unfitting).status_code == 400


def test_a_padded_output_comes_with_its_lengths_even_unasked(server):
    message = {
        "inputs": [tensor("x", "FP32", [2, 4], [0, 0, 0, 0, 0, 101, 102, 0])],
        "outputs": [{"name": "big"}],
    }
    outputs = server.http.post("/v2/models/team/affine/infer", json=message).json()["outputs"]

    assert {each["name"]: each["data"] for each in outputs} == {
        "big": [0, 0, 101, 102],
        "big_lengths": [0, 2],
    }


def test_the_examples_in_the_api_docs_work(server):
    assert "/openapi.json" in server.http.get("/docs").text
    paths = server.http.get("/openapi.json").json()["paths"]

    for name in ("echo", "team/affine", "negate"):
        path = f"/v2/models/{name}/infer"
        example = paths[path]["post"]["requestBody"]["content"]["application/json"]["examples"][name]["value"]
        assert server.http.post(path, json=example).json()["model_name"] == name
