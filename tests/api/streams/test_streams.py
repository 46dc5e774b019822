"""Streams from a real server, as its callers see them."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.serving import ServerProcess, tensor, wait_until
from unbatch_client import Client

COUNTDOWN, SPEAK = "/v1/models/countdown:predict", "/v1/models/speak:predict"


@pytest.fixture(scope="module")
def server():
    with ServerProcess(Path(__file__).with_name("models.py")) as server:
        yield server


def events(text):
    assert not text or text.endswith("\n\n")
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]


def streamed(instance, **parameters):
    return {"instances": [instance], "parameters": parameters, "stream": True}


def raw_post(path, body, version="1.1"):
    text = json.dumps(body)
    return (
        f"POST {path} HTTP/{version}\r\nhost: localhost\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode()
    )


def read_to_end(connection):
    with connection.makefile("rb") as file:
        return file.read()


def test_each_chunk_is_an_event_in_the_form_of_the_request(server):
    rows = server.http.post(COUNTDOWN, json=streamed(5, stride=2))
    column = server.http.post(f"{COUNTDOWN}?stride=2&stream=true", json={"inputs": 3})
    spoken = server.http.post(SPEAK, json=streamed("é to"))

    assert rows.headers["content-type"] == "text/event-stream; charset=utf-8"
    assert rows.text == "".join(f'data: {{"predictions":[{tick}]}}\n\n' for tick in (5, 3, 1))
    assert events(column.text) == [{"outputs": 3}, {"outputs": 1}]
    assert [event["predictions"] for event in events(spoken.text)] == [
        [{"word": "é", "sound": [0], "note": {"at": 0}, "sound_lengths": 1}],
        [{"word": "to", "sound": [1, 1], "note": {"at": 1}, "sound_lengths": 2}],
    ]
    assert server.http.post(SPEAK, json=streamed("")).raise_for_status().text == ""


def test_a_caller_who_does_not_stream_gets_the_whole_reply(server):
    rows = server.http.post(COUNTDOWN, json={"instances": [3, 1], "stream": False}).json()["predictions"]
    v2 = server.http.post("/v2/models/countdown/infer", json={"inputs": [tensor("n", "INT64", [2], [1, 2])]})
    with Client(server.url) as client:
        spoken, silent = client.infer("speak", {"text": "a to"}), client.infer("speak", {"text": ""})

    assert [row["tick"] for row in rows] == [[3, 2, 1], [1]]
    assert [output["data"] for output in v2.json()["outputs"]] == [[1, 0, 2, 1], [1, 2]]
    assert (spoken["word"], spoken["sound"].tolist()) == ("ato", [0, 1, 1])
    assert spoken["note"] == [{"at": 0}, {"at": 1}]
    assert (silent["word"], silent["sound"].shape, silent["note"]) == ("", (0,), [])


def test_concurrent_streams_share_steps_and_keep_their_own_chunks(server):
    def ticks(n):
        reply = server.http.post(COUNTDOWN, json=streamed(n, stride=n % 3 + 1, slow=True))
        return [event["predictions"][0] for event in events(reply.text)]

    def rows_and_steps():
        (stats,) = server.http.get("/v2/models/countdown/stats").json()["model_stats"]
        return stats["inference_count"], stats["execution_count"]

    before = rows_and_steps()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ticks, range(60, 68)))
    rows, steps = (now - then for now, then in zip(rows_and_steps(), before, strict=True))

    assert answers == [list(range(n, 0, -(n % 3 + 1))) for n in range(60, 68)]
    assert rows == sum(map(len, answers)) > steps


def test_the_metrics_count_chunks_and_their_waits(server):
    def counts():
        lines = server.http.get("/metrics").text.splitlines()
        names = ("chunks_total", "first_chunk_seconds_count", "chunk_gap_seconds_count")
        starts = tuple(f'unbatch_{name}{{model="countdown"' for name in names)
        return [float(line.split()[-1]) for line in lines if line.startswith(starts)]

    before = counts()
    server.http.post(COUNTDOWN, json=streamed(5))

    assert [now - then for now, then in zip(counts(), before, strict=True)] == [5, 1, 4]


def test_tritons_generate_routes(server):
    body = {"id": "a", "n": 3, "parameters": {"stride": 2, "stream": True}}
    names = {"model_name": "countdown", "model_version": "1"}
    chunks = server.http.post("/v2/models/countdown/generate_stream", json=body)
    whole = server.http.post("/v2/models/countdown/versions/1/generate", json={"n": [2]})
    plain = server.http.post("/v2/models/add/generate_stream", json={"x": [1, 2, 3, 4], "scale": 2})
    lone = server.http.post("/v2/models/add/generate", json={"parameters": {"x": [1, 2]}})

    assert events(chunks.text) == [{"id": "a", **names, "tick": tick} for tick in (3, 1)]
    assert whole.json() == {**names, "tick": [2, 1]}
    assert [event["sum"] for event in events(plain.text)] == [[8, 12]]
    assert lone.json()["sum"] == 3


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (COUNTDOWN, streamed(2000), "n is too large"),
        (COUNTDOWN, {"instances": [1, 2], "stream": True}, "has 2 rows"),
        (COUNTDOWN, {"instances": [1], "stream": "yes"}, "must be true or false"),
        (f"{COUNTDOWN}?stream=maybe", {"instances": [1]}, "must be true or false"),
        (f"{COUNTDOWN}?stream=1", {"instances": [1], "stream": False}, "another in the body"),
        ("/v1/models/add:predict", streamed([[1], [2]]), "'stream'"),
        ("/v2/models/countdown/infer?stream=no", {"inputs": [tensor("n", "INT64", [1], [1])]}, "'stream'"),
        ("/v2/models/countdown/generate", {"n": 1, "stream": True}, "Use /generate_stream"),
        ("/v2/models/countdown/generate_stream", {"n": [1, 2]}, "must hold one example"),
        ("/v2/models/countdown/generate_stream", {"n": 1, "top_k": 2}, "no parameter 'top_k'"),
        ("/v2/models/countdown/generate_stream", {"n": 1, "parameters": {"n": 2}}, "'n' twice"),
        ("/v2/models/countdown/generate_stream", {}, "'n' is missing"),
    ],
)
def test_an_error_before_the_first_chunk_has_its_own_status(server, path, body, words):
    reply = server.http.post(path, json=body)

    assert reply.status_code == 400
    assert words in reply.json()["error"]


@pytest.mark.parametrize(
    ("path", "body", "chunks", "status"),
    [
        (COUNTDOWN, streamed(5, fail_at=3), 2, 500),
        (COUNTDOWN, streamed(5, stride=0), 500, 413),
        (SPEAK, streamed("a ! b"), 1, 500),
        (SPEAK, streamed("a b ! c", samples=70_000), 2, 500),
    ],
)
def test_a_stream_that_fails_says_why_and_breaks_off(server, path, body, chunks, status):
    text = ""
    with pytest.raises(httpx.RemoteProtocolError), server.http.stream("POST", path, json=body) as reply:
        for piece in reply.iter_text():
            text += piece

    *good, last = events(text)
    assert (len(good), last["status"]) == (chunks, status)
    assert "\n\nevent: error\ndata: " in text


def test_tritons_stream_ends_with_its_error_event(server):
    reply = server.http.post("/v2/models/countdown/generate_stream", json={"n": 2, "fail_at": 1})

    assert events(reply.text)[1:] == [{"error": "The model failed on this request. ValueError: Unlucky."}]


def test_large_and_small_chunks_stay_in_order(server):
    reply = server.http.post(SPEAK, json=streamed("a long b c long", samples=20_000))

    sounds = [event["predictions"][0]["sound"] for event in events(reply.text)]
    assert [(sound[0], len(sound) // 20_000) for sound in sounds] == list(enumerate([1, 4, 1, 1, 4]))


def test_a_waiting_generator_holds_up_nobody_and_is_closed_when_its_caller_leaves(server, tmp_path):
    log = tmp_path / "log"
    with server.http.stream("POST", SPEAK, json=streamed("a ... b", log=str(log))) as reply:
        next(lines := reply.iter_lines())
        assert len(events(server.http.post(SPEAK, json=streamed("a b c")).text)) == 3
        assert not log.exists()
        del lines

    assert wait_until(lambda: log.exists() and log.read_text()) == "1"


def test_a_slow_reader_is_paused_and_loses_nothing(server):
    def chunks_made():
        return server.http.get("/v2/models/speak/stats").json()["model_stats"][0]["inference_count"]

    def has_stopped():
        earlier = chunks_made()
        time.sleep(0.05)
        return before < earlier == chunks_made()

    before = chunks_made()
    with server.http.stream("POST", SPEAK, json=streamed("a " * 150, samples=30_000)) as reply:
        wait_until(has_stopped)
        assert chunks_made() - before < 100
        assert len(events(server.http.post(SPEAK, json=streamed("a b c")).text)) == 3
        assert reply.read().count(b"\n\n") == 150


def test_pipelined_requests_and_http_1_0(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection:
        connection.sendall(raw_post(COUNTDOWN, streamed(2)) + raw_post(COUNTDOWN, streamed(1), "1.0"))
        _, chunked, plain = read_to_end(connection).split(b"HTTP/1.1 200 OK\r\n")

    assert chunked.endswith(b'\r\n1b\r\ndata: {"predictions":[1]}\n\n\r\n0\r\n\r\n')
    assert plain.endswith(b'\r\n\r\ndata: {"predictions":[1]}\n\n')
    assert b"transfer-encoding" not in plain


def test_draining_lets_a_stream_finish(server):
    """It comes last, as it stops the server."""
    with server.http.stream("POST", COUNTDOWN, json=streamed(150, slow=True)) as running:
        server.process.send_signal(signal.SIGTERM)
        assert len(events(running.read().decode())) == 150
    assert server.process.wait(20) == 0
