import gzip
import json

import numpy as np
import pytest


@pytest.fixture
def predict(http):
    def post(model, body, **headers):
        content = body if isinstance(body, str | bytes) else json.dumps(body)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return http.post(f"/v1/models/{model}:predict", content=content, headers=headers)

    return post


STATES = np.arange(24.0).reshape(2, 4, 3)

ANSWERS = [
    ("affine", {"instances": [[1, 2], [3, 4.5]]}, {"predictions": [[3, 5], [7, 10]]}),
    (
        "affine",
        {"instances": [{"x": [1, 2]}], "signature_name": "serving_default"},
        {"predictions": [[3, 5]]},
    ),
    ("affine/versions/1", {"inputs": [[1, 2]], "signature_name": ""}, {"outputs": [[3, 5]]}),
    ("affine", {"inputs": {"x": [1, 2]}, "signature_name": "predict"}, {"outputs": [3, 5]}),
    ("affine", {"instances": [[1, 2]], "parameters": {"scale": 3, "priority": 1}}, {"predictions": [[4, 7]]}),
    (
        "team/count",
        {"instances": [1, 2]},
        {"predictions": [{"next": 2, "is_even": False}, {"next": 3, "is_even": True}]},
    ),
    ("team/count", {"inputs": [1, 2]}, {"outputs": {"next": [2, 3], "is_even": [False, True]}}),
    ("team/count", {"inputs": 127}, {"outputs": {"next": 128, "is_even": False}}),
    ("loan", {"instances": [30]}, {"predictions": [29.5]}),
    ("loan", {"instances": [{"age": 30}, {"age": 40, "income": 2}]}, {"predictions": [29.5, 42]}),
    ("loan", {"inputs": {"age": [30, 40], "income": [None, 2]}}, {"outputs": [29.5, 42]}),
    (
        "recurrent",
        {"instances": [{"state": STATES[:, row].tolist(), "step": row} for row in range(4)]},
        {"predictions": [(STATES[:, row] + row).tolist() for row in range(4)]},
    ),
    (
        "recurrent",
        {"inputs": {"state": STATES.tolist(), "step": [1] * 4}},
        {"outputs": (STATES + 1).tolist()},
    ),
    (
        "nonzero",
        {"instances": [[5, 0, 6], [0, 0, 7]]},
        {"predictions": [{"kept": [5, 6], "kept_lengths": 2}, {"kept": [7], "kept_lengths": 1}]},
    ),
    (
        "nonzero",
        {"inputs": [[5, 6], [0, 7]]},
        {"outputs": {"kept": [[5, 6], [7, 0]], "kept_lengths": [2, 1]}},
    ),
    (
        "echo",
        {"instances": [{"b64": "/w\nA="}, "é null"]},
        {
            "predictions": [
                {"plain": {"b64": "/wA="}, "copy_bytes": {"b64": "/wA="}},
                {"plain": "é null", "copy_bytes": {"b64": "w6kgbnVsbA=="}},
            ]
        },
    ),
    ("nonzero", {"instances": [[]]}, {"predictions": [{"kept": [], "kept_lengths": 0}]}),
    ("echo", {"inputs": {"b64": "aGk="}}, {"outputs": {"plain": "hi", "copy_bytes": {"b64": "aGk="}}}),
]

MISTAKES = [
    ("affine", "", "not valid JSON"),
    ("affine", [[1, 2]], "must be a JSON object"),
    (
        "affine",
        {"x": [[1, 2]]},
        "either 'instances' (a list of rows) or 'inputs' (whole tensors), but has ['x']",
    ),
    ("affine", {"instances": [[1, 2]], "inputs": [[1, 2]]}, "either 'instances'"),
    ("affine", {"instances": []}, "one or more rows"),
    ("affine", {"instances": [1, 2]}, "has shape [], but must be [2]. Put a lone instance in a list too."),
    ("affine", {"instances": [[1, 2, 3]]}, "has shape [3], but must be [2]."),
    ("affine", {"instances": [[1, 2], [3]]}, "rows of different lengths"),
    ("affine", {"instances": [[1, 2], "ab"]}, "rows of different lengths"),
    ("affine", {"instances": [[1, [2]]]}, "rows of different lengths"),
    ("affine", {"instances": [[1, True]]}, "holds True"),
    ("affine", {"instances": [[1, "2"]]}, "holds '2'"),
    ("affine", {"instances": [[1, 1e39]]}, "doesn't fit float32"),
    ("affine", '{"instances": [[1, 1e999]]}', "too large for float32"),
    ("affine", {"instances": [[1, 10**400]]}, "doesn't fit float32"),
    ("affine", {"inputs": {"x": [[1, 2]], "z": [1]}}, "no input 'z'"),
    ("affine", {"instances": [[1, 2]], "signature_name": 1}, "'signature_name' is 1"),
    ("affine", {"instances": [[1, 2]], "parameters": {"scael": 1}}, "no parameter 'scael'"),
    ("affine", {"instances": [[1, 2]], "parameters": [1]}, "must be an object"),
    ("affine", {"instances": [[1, 2]], "parameters": {"timeout_micros": -1}}, "timeout_micros is -1"),
    ("affine", '{"instances": [[1, 2]], "ignored": ' + "[" * 10 + "]" * 10 + "}", "the limit is 10"),
    ("team/count", {"instances": [1.5]}, "holds 1.5"),
    ("team/count", {"instances": [128]}, "holds 128"),
    ("loan", {"instances": [{"age": 1}, {"income": 1}]}, "'age' is missing from instances[1]"),
    ("loan", {"instances": [{"age": 1}, 2]}, "instances[1] is 2"),
    ("recurrent", {"instances": [1]}, "give an object with their names: state, step"),
    ("echo", {"instances": [{"b64": "not base64!"}]}, "is not base64"),
    ("echo", {"instances": [{"b64": 5}]}, "is not base64"),
    ("embed", {"instances": [{"b64": "/w=="}]}, "not UTF-8"),
    ("embed", '{"instances": ["\\ud800"]}', "not valid Unicode"),
]


@pytest.mark.parametrize(("model", "body", "answer"), ANSWERS)
def test_predict(predict, model, body, answer):
    assert predict(model, body).json() == answer


@pytest.mark.parametrize(("model", "body", "cause"), MISTAKES, ids=[cause for *_, cause in MISTAKES])
def test_a_mistake_is_named(predict, model, body, cause):
    response = predict(model, body)
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_non_finite_floats_are_bare_tokens_and_whole_floats_keep_their_point(predict):
    response = predict("affine", '{"instances": [[NaN, Infinity], [-Infinity, 1]]}')
    assert response.text == '{"predictions":[[NaN,Infinity],[-Infinity,3.0]]}'


def test_a_large_compressed_request_is_answered(predict):
    x = np.arange(80_000).reshape(-1, 2)
    body = gzip.compress(json.dumps({"instances": x.tolist()}).encode(), 1)
    assert predict("affine", body, content_encoding="gzip").json()["predictions"] == (2 * x + 1).tolist()


def test_the_limits_hold(predict):
    too_many_strings = predict("embed", {"instances": ["a"] * 6001})
    assert (too_many_strings.status_code, "max_strings" in too_many_strings.text) == (413, True)

    inflated = predict("affine", gzip.compress(b" " * (2**24 + 1), 1), content_encoding="gzip")
    assert (inflated.status_code, "max_body_bytes" in inflated.text) == (413, True)


def test_a_small_request_cannot_ask_for_a_vast_number_of_defaults(predict):
    response = predict("nonzero", {"instances": [{"mask": [1] * 3000}] + [{}] * 3000})
    assert (response.status_code, "defaults are needed" in response.text) == (413, True)


def test_the_binary_header_cannot_pass_json_off_as_small(predict):
    response = predict("affine", {"instances": [[1, 2]]}, inference_header_content_length="1")
    assert (response.status_code, "only /v2 routes" in response.text) == (400, True)


def test_a_deadline_comes_by_header_or_parameter(predict, gate):
    body = {"instances": [f"wait {gate.path}"]}
    by_header = predict("embed", body, timeout_micros="30000")
    by_parameter = predict("embed", body | {"parameters": {"timeout_micros": 30_000}})
    assert {by_header.status_code, by_parameter.status_code} <= {503, 504}  # 503 if foreseen


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("nope", "unknown model: 'nope'"),
        ("affine/versions/2", "version '2' is not"),
        ("affine/labels/a", "labels"),
    ],
)
def test_what_is_not_found_is_named(predict, model, cause):
    response = predict(model, {"instances": [[1, 2]]})
    assert (response.status_code, cause in response.json()["error"]) == (404, True)


def test_status(http):
    assert http.get("/v1/models/team/count/versions/1").json()["model_version_status"] == [
        {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    ]


def test_metadata(http):
    metadata = http.get("/v1/models/recurrent/metadata").json()
    definition = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    dims = [{"size": size, "name": ""} for size in ("2", "-1", "3")]

    assert metadata["model_spec"] == {"name": "recurrent", "signature_name": "", "version": "1"}
    assert list(definition["outputs"]) == ["next_state"]
    assert definition["inputs"]["state"] == {
        "dtype": "DT_FLOAT",
        "tensor_shape": {"dim": dims, "unknown_rank": False},
        "name": "state:0",
    }
