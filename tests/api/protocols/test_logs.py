import json
from datetime import datetime

import openai
import pytest

from tests.support.serving import tensor

FORGERY = 'fail\n{"level": "forged"}\x1b[2J'


def fail(http, request_id):
    body = {"id": "from-body", "inputs": [tensor("text", "BYTES", [1], [FORGERY])]}
    response = http.post("/v2/models/embed/infer", json=body, headers={"X-Request-Id": request_id})
    assert response.status_code == 500


@pytest.mark.parametrize("path", ["/v1/models/affine:predict", "/v1/embeddings", "/nowhere"])
def test_a_request_id_is_returned(http, path):
    assert http.post(path, headers={"X-Request-Id": "mine-1"}).headers["x-request-id"] == "mine-1"


def test_one_is_made_if_none_is_given_or_it_is_not_plain(http):
    given = ["", "", "two words", "x" * 129]
    made = {http.get("/", headers={"X-Request-Id": id} if id else {}).headers["x-request-id"] for id in given}
    assert len(made - set(given)) == len(given)


def test_a_json_log_has_one_object_a_line_and_names_the_failed_request(server):
    fail(server.http, 'quoted"id')
    entries = [json.loads(line) for line in server.log.splitlines()]
    (failure,) = (entry for entry in entries if entry.get("request_id") == 'quoted"id')

    assert any(entry["message"].startswith("Serving ") for entry in entries)
    assert {entry["level"] for entry in entries} <= {"info", "warning", "error"}
    assert failure["level"] == "error"
    assert "RuntimeError: fail" in failure["message"]
    assert "from-body" in failure["message"]
    assert datetime.fromisoformat(failure["time"]).tzinfo


def test_a_made_id_is_logged_too(server, client):
    with pytest.raises(openai.InternalServerError) as raised:
        client.embeddings.create(model="embed", input="fail")
    assert f'"request_id": "{raised.value.request_id}"' in server.log


def test_a_callers_text_cannot_pass_for_the_logs_own(server):
    fail(server.http, "mine-2")

    (message,) = (json.loads(line)["message"] for line in server.log.splitlines() if "mine-2" in line)
    assert message.startswith("Model 'embed' failed on request 'mine-2 (from-body)'.")
    assert '\n  | {"level": "forged"}\\x1b[2J' in message
