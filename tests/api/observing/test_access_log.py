import contextlib

import httpx
import pytest

from tests.api.observing.calls import logged, say, say_without_waiting


def test_a_request_has_one_line_with_its_model_and_times(server):
    reply = server.http.post(
        "/v1/models/talkative:predict?priority=31337",
        json={"instances": ["a", "b"]},
        headers={"X-Request-Id": "line-1"},
    )
    (line,) = logged(server, request_id="line-1")

    assert (line["method"], line["path"], line["status"]) == ("POST", "/v1/models/talkative:predict", 200)
    assert (line["client"], line["model"], line["batch_size"]) == ("127.0.0.1", "talkative", 2)
    assert line["reply_bytes"] == len(reply.content)
    assert 0 < line["queue_ms"] + line["compute_ms"] <= line["duration_ms"]
    assert "priority" not in str(line)


@pytest.mark.parametrize(
    ("method", "path", "headers", "status", "model"),
    [
        ("POST", "/v2/models/talkative/infer", {}, 400, "talkative"),
        ("POST", "/v1/models/absent:predict", {}, 404, None),
        ("POST", "/v1/models/talkative:predict", {"Origin": "http://elsewhere.example"}, 403, None),
        ("GET", "/v2/health/live", {}, 200, None),
    ],
)
def test_so_has_one_that_no_model_saw(server, method, path, headers, status, model):
    server.http.request(method, path, headers={"X-Request-Id": f"unseen-{status}", **headers})
    (line,) = logged(server, request_id=f"unseen-{status}")

    assert (line["path"], line["status"], line.get("model")) == (path, status, model)
    assert "queue_ms" not in line


def test_a_caller_who_leaves_is_logged_as_499(server, tmp_path):
    with say_without_waiting(server, f"wait {tmp_path}/gate", "left"):
        logged(server, message=f"Heard wait {tmp_path}/gate.")
    (line,) = logged(server, request_id="left")
    (tmp_path / "gate").touch()

    assert line["status"] == 499
    assert say(server, "a").is_success


@pytest.mark.parametrize(("n", "status"), [(1, 200), (0, 500)])
def test_a_stream_is_logged_when_it_ends_with_the_version_that_answered(server, n, status):
    body, headers = {"instances": [n], "stream": True}, {"X-Request-Id": f"streamed-{n}"}
    with contextlib.suppress(httpx.RemoteProtocolError):  # a stream that fails is broken off
        server.http.post("/v1/models/ticks:predict", json=body, headers=headers)
    (line,) = logged(server, request_id=f"streamed-{n}", method="POST")

    assert (line["status"], line["model"], line["version"], line["batch_size"]) == (status, "ticks", "2", 1)
