"""MLflow's and SageMaker's routes. test_tables.py has their bodies, and tests/slow/clients MLflow's own."""

import pytest

from tests.support.wire import http_request
from unbatch.api.protocols.invocations import target_name

TARGET = "X-Amzn-SageMaker-Target-Model"


@pytest.mark.parametrize(
    "body",
    [
        {"instances": [[1, 2]], "parameters": {"scale": 3}},
        {"inputs": [[1, 2]], "parameters": {"scale": 3}},
        {"inputs": [1, 2], "params": {"scale": 3}},
        {"dataframe_records": [{"a": 1, "b": 2}], "params": {"scale": 3}},
    ],
)
def test_every_form_is_answered_with_predictions(http, body):
    by_header = http.post("/invocations", json=body, headers={TARGET: "affine"})
    by_path = http.post("/endpoints/affine/invocations", json=body)

    assert by_header.json() == by_path.json() == {"predictions": [[4, 7]]}


@pytest.mark.parametrize("rows", [2, 5000])
def test_a_csv_table_comes_back_as_records(http, rows):
    table, headers = "n\n" + "1\n2\n" * (rows // 2), {"Content-Type": "text/csv"}
    records = [{"next": 2, "is_even": False}, {"next": 3, "is_even": True}] * (rows // 2)

    for path in ("/endpoints/team/count/invocations", "/v1/models/team/count:predict"):
        assert http.post(path, content=table, headers=headers).json() == {"predictions": records}


def test_the_only_model_needs_no_name():
    assert target_name(http_request(b""), ["only"]) == "only"


@pytest.mark.parametrize(
    ("headers", "status", "code", "cause"),
    [({}, 400, "BAD_REQUEST", TARGET), ({TARGET: "nope"}, 404, "RESOURCE_DOES_NOT_EXIST", "'nope'")],
)
def test_errors_have_mlflows_fields(http, headers, status, code, cause):
    reply = http.post("/invocations", json={"instances": [1]}, headers=headers)

    assert (reply.status_code, reply.json()["error_code"]) == (status, code)
    assert cause in reply.json()["message"]


def test_ping(http):
    assert http.get("/ping").status_code == 200
