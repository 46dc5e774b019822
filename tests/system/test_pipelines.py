"""Pipelines through real workers, a real server and the commands."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import unbatch
from tests.support.docs_examples import run_examples
from tests.support.serving import ServerProcess, http_client, tensor, wait_until
from unbatch.cli.check import main as check
from unbatch_client import Client

WORDS = """
import numpy as np
import unbatch

@unbatch.model(inputs={"text": "str"}, outputs={"codes": "int64[n]"}, per_row=True, example={"text": "hello"})
def encode(text, *, scale: int = 1):
    with open("seen", "a") as seen:
        print(text, file=seen)
    if text.startswith("corrupt"):
        raise unbatch.InvalidArgument("That is no text.")
    return [scale * (ord(letter) - 96) for letter in text]

@unbatch.model(inputs={"codes": "int64[batch,seq]"}, pad={"codes": 0},
               outputs={"doubled": "int64[seq]", "vector": "float32[2,batch]"})
def measure(codes, lengths, *, scale: int = 10):
    return {"doubled": 2 * codes, "vector": np.array([codes.sum(axis=1), scale * lengths], np.float32)}

@unbatch.model(inputs={"vector": "float32[2]", "text": "str"}, outputs={"report": "json"}, per_row=True)
def describe(vector, text):
    return {text: vector.tolist()}

words = unbatch.pipeline(encode, measure, describe, name="words", outputs=["report", "doubled"])
embed = unbatch.pipeline(encode, measure, name="embed", outputs=["vector"])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    (folder / "app.py").write_text(WORDS)
    (folder / "config.toml").write_text("[models.measure]\nmax_batch_size = 4\n")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    targets = ["app.py:encode", "app.py:words", "app.py:embed"]
    with ServerProcess(*targets, "--config", "config.toml", cwd=folder) as server:
        yield server


def predict(server, instances, name="words", **parameters):
    return server.http.post(f"/v1/models/{name}:predict", json={"instances": instances}, params=parameters)


def test_rows_of_different_lengths_pass_from_step_to_step(server):
    texts = ["ab", "c", "", "de", "ab", "abc"] * 3
    codes = [[ord(letter) - 96 for letter in text] for text in texts]

    predictions = predict(server, texts).json()["predictions"]

    assert [each["doubled"] for each in predictions] == [[2 * code for code in row] for row in codes]
    assert [each["report"] for each in predictions] == [
        {text: [sum(row), 10 * len(row)]} for text, row in zip(texts, codes, strict=True)
    ]


def test_a_parameter_goes_to_each_step_that_names_it(server):
    assert predict(server, ["ab"], scale=2).json()["predictions"][0]["report"] == {"ab": [6, 4]}


def test_every_protocol_serves_a_pipeline(server):
    body = {"inputs": [tensor("text", "BYTES", [2], ["ab", "c"])]}
    (vector,) = server.http.post("/v2/models/embed/infer", json=body).json()["outputs"]
    embeddings = server.http.post("/v1/embeddings", json={"model": "embed", "input": ["ab", "c"]}).json()
    with Client(server.url) as client:
        result = client.infer("words", {"text": "ab"})

    assert (vector["shape"], vector["data"]) == ([2, 2], [3, 3, 20, 10])
    assert [each["embedding"] for each in embeddings["data"]] == [[3, 20], [3, 10]]
    assert (result["report"], result["doubled"].tolist()) == ({"ab": [3, 20]}, [2, 4])


def test_one_corrupt_input_among_sixteen_fails_alone_and_nothing_runs_twice(server, folder):
    texts = [f"caller{letter}" for letter in "abcdefghijklmno"] + ["corrupted"]
    with ThreadPoolExecutor(16) as threads:
        *replies, bad = threads.map(lambda text: predict(server, [text]), texts)

    assert [list(reply.json()["predictions"][0]["report"]) for reply in replies] == [[t] for t in texts[:15]]
    assert (bad.status_code, bad.json()["error"]) == (400, "Step 'encode': That is no text.")
    assert sorted(line for line in (folder / "seen").read_text().split() if line in texts) == texts


def test_an_error_names_the_row_as_the_caller_counts(server):
    reply = predict(server, ["a"] * 9 + ["corrupt", "b"])

    assert reply.json()["error"] == "Step 'encode': Row 9: That is no text."


def test_the_routes_describe_a_pipeline_and_hide_steps_that_are_not_served(server):
    get = server.http.get
    for path in ["", "/ready", "/config", "/stats"]:
        assert get(f"/v2/models/words{path}").status_code == 200
    assert get("/v1/models/words/metadata").status_code == get("/v1/models/words").status_code == 200
    assert get("/v2/models/words").json()["platform"] == "pipeline"
    assert "/v1/models/words:predict" in get("/openapi.json").json()["paths"]
    assert server.http.post(
        "/v2/models/words/infer", content=get("/v2/models/words/example").content
    ).is_success
    assert get("/v2/models").json()["models"] == ["encode", "words", "embed"]
    assert predict(server, [[1]], "measure").status_code == 404
    assert "(steps: encode, measure, describe)" in server.log and "/v2/models/words/infer" in server.log


def test_shared_steps_are_loaded_once_and_each_has_its_metrics(server):
    predict(server, ["a"])
    metrics = server.http.get("/metrics").text

    assert len(server.workers) == 3
    assert 'unbatch_max_batch_size_rows{model="measure"} 4.0' in metrics
    assert 'unbatch_workers{model="words"}' not in metrics
    for name in ("words", "describe"):
        assert f'unbatch_requests_total{{model="{name}",outcome="ok"}} 0.0' not in metrics
        assert f'unbatch_request_duration_seconds_count{{model="{name}"}}' in metrics


def test_check_gives_each_step_what_the_pipeline_makes_of_the_inputs(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("unbatch.checking.batch_times._MAX_RUNS", 1)
    (folder / "rows.jsonl").write_text(
        "\n".join(json.dumps({"text": "ab"[: 1 + n % 2] * n}) for n in range(1, 7))
    )

    assert check(["app.py:embed", "--inputs", "rows.jsonl", "--max-batch-size=4"]) == 0
    assert "Model 'measure': sample rows: 6 from" in capsys.readouterr().out


VERSIONED = """
import os, pathlib, time
import unbatch
from weights import VERSION

@unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"}, per_row=True)
def first(x):
    if x:
        pathlib.Path(f"began{x}").touch()
        while not os.path.exists(f"go{x}"):
            time.sleep(0.005)
    return VERSION

@unbatch.model(inputs={"y": "int64"}, outputs={"z": "int64[3]"}, per_row=True)
def second(y):
    return [y, VERSION, os.getpid()]

both = unbatch.pipeline(first, second, name="both")
"""


def test_no_answer_mixes_versions_through_reloads_and_a_shutdown(tmp_path):
    def deploy(version):
        (tmp_path / "weights.py").write_text(f"VERSION = {version}{' ' * version}")

    def ask(x=0):
        return predict(server, [x], "both").json()["predictions"][0]

    def held_in_the_first_step(x):
        answer = threads.submit(ask, x)
        wait_until((tmp_path / f"began{x}").exists)
        return lambda: (tmp_path / f"go{x}").touch() or answer.result()[:2]

    (tmp_path / "app.py").write_text(VERSIONED)
    deploy(1)
    with ThreadPoolExecutor() as threads, ServerProcess("app.py:both", cwd=tmp_path) as server:
        finish = held_in_the_first_step(1)
        deploy(2)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "Reloaded" in server.log)
        *versions, second_pid = ask()
        assert (versions, finish()) == ([2, 2], [1, 1])

        # The second step's new worker would run other code, so the request starts again on new steps.
        finish = held_in_the_first_step(2)
        deploy(3)
        os.kill(second_pid, signal.SIGKILL)
        wait_until(lambda: server.log.count("Reloaded") == 2)
        assert finish() == [3, 3]
        wait_until(lambda: len(server.workers) == 2)

        finish = held_in_the_first_step(3)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "Finishing accepted requests" in server.log)
        assert finish() == [3, 3]
        assert server.process.wait(20) == 0


def test_a_server_takes_a_pipeline_whose_steps_pass_json():
    declare = partial(unbatch.model, per_row=True)
    wrap = declare(
        name="wrap", inputs={"item": "json"}, outputs={"items": list[int]}, example={"item": {"n": 1}}
    )
    total = declare(name="total", inputs={"items": "json"}, outputs={"total": "int64"})
    summed = unbatch.pipeline(wrap(lambda item: [item["n"], 1]), total(lambda items: sum(items)))

    with unbatch.Server(summed, port=0) as server, http_client(server.url) as http:
        example = http.get("/v2/models/pipeline/example").content
        assert http.post("/v2/models/pipeline/infer", content=example).json()["outputs"][0]["data"] == [2]
        reply = http.post(
            "/v1/models/pipeline:predict", json={"instances": [{"item": {"n": 4}}, {"item": {}}]}
        )
        assert reply.status_code == 500 and reply.json()["error"].startswith("Step 'wrap': ")
        assert "Row 1: " in reply.json()["error"]


def test_the_examples_of_the_docs_run():
    assert "result" in run_examples("docs/pipelines.md")
