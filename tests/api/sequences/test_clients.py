"""Sequences through each client, on a server where two versions share the traffic."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import httpx
import numpy as np
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from tritonclient.grpc import service_pb2, service_pb2_grpc

import unbatch
from tests.support.docs_examples import run_examples
from tests.support.serving import ServerProcess, free_port, wait_until
from unbatch.models.errors import LoadError
from unbatch_client import Client
from unbatch_client.errors import ConnectionLost

MODELS = Path(__file__).with_name("models.py")
CONFIG = """
models.leaky.target = "{models}:leaky"
models.leaky.max_batch_size = {size}
models.m.versions.1 = {{ target = "{models}:running", share = {share} }}
models.m.versions.2 = {{ target = "{models}:running", share = 1 }}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config, port = tmp_path_factory.mktemp("sequences") / "u.toml", free_port()
    config.write_text(CONFIG.format(models=MODELS, size=8, share=1))
    with ServerProcess("--config", config, "--grpc-port", port) as server:
        server.config, server.grpc_address = config, f"127.0.0.1:{port}"
        yield server


def inputs(triton, values):
    tensor = triton.InferInput("x", [1, len(values)], "FP32")
    tensor.set_data_from_numpy(np.array([values], np.float32))
    return [tensor]


def predict(server, address, rows, **parameters):
    return server.http.post(
        f"/v1/models/{address}:predict", json={"instances": rows, "parameters": parameters}
    )


@pytest.mark.parametrize("id", [2**63 - 1, "call-7"])
@pytest.mark.parametrize("triton", [triton_http, triton_grpc])
def test_tritonclient(server, triton, id):
    address = server.grpc_address if triton is triton_grpc else f"127.0.0.1:{server.port}"
    with triton.InferenceServerClient(address) as client:
        results = [
            client.infer("m", inputs(triton, [x]), sequence_id=id, sequence_start=x == 1, sequence_end=x == 4)
            for x in (1, 2, 3, 4)
        ]
        with pytest.raises(triton.InferenceServerException, match="is not open"):
            client.infer("m", inputs(triton, [1]), sequence_id=id)
        config = str(client.get_model_config("m"))

    assert [(each.as_numpy("y")[0], each.as_numpy("count")[0]) for each in results] == [
        (1, 101), (3, 102), (6, 103), (10, 104)
    ]  # fmt: skip
    assert results[0].as_numpy("sums") is None
    assert ("sequence_batching" in config, "dynamic_batching" in config, "sums" in config) == (
        True,
        False,
        False,
    )


def test_a_grpc_stream_keeps_its_order_even_behind_a_large_request(server):
    def message(at, size):
        request = service_pb2.ModelInferRequest(model_name="m")
        tensor = request.inputs.add(name="x", datatype="FP32", shape=[1, size])
        tensor.contents.fp32_contents.extend([1] * size)  # unlike raw bytes, these are slow to read
        request.parameters["sequence_id"].int64_param = 5
        request.parameters["sequence_start"].bool_param = at == 0
        request.parameters["sequence_end"].bool_param = at == len(sizes) - 1
        return request

    sizes = [2**17, 1, 2, 2**17, *range(1, 30)]
    with grpc.insecure_channel(server.grpc_address) as channel:
        stream = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer
        replies = list(stream(message(at, size) for at, size in enumerate(sizes)))

    assert not any(reply.error_message for reply in replies)
    totals = [triton_grpc.InferResult(reply.infer_response).as_numpy("y")[0] for reply in replies]
    assert totals == np.cumsum(sizes).tolist()


def test_sequences_are_spread_over_versions_and_each_stays_on_one(server):
    def run(id):
        results = [
            client.infer(
                "m", [id] * at, parameters={"sequence_id": id, "sequence_start": at == 1, "scale": 2}
            )
            for at in (1, 2, 3)
        ]
        assert [result["y"] for result in results] == [2 * id, 6 * id, 12 * id]
        (version,) = {result.model_version for result in results}
        return version

    with Client(server.url) as client, ThreadPoolExecutor(8) as threads:
        versions = list(threads.map(run, range(100, 120)))

    assert 8 <= versions.count("1") <= 12
    assert (
        f'unbatch_open_sequences{{model="m",version="1"}} {versions.count("1")}.0'
        in server.http.get("/metrics").text
    )


def test_a_refused_request_changes_nothing(server):
    server.http.post("/v1/models/m:predict?sequence_id=9&sequence_start", json={"instances": [[1]]})
    refusals = {
        "Unlucky": predict(server, "m", [[-13]], sequence_id=9, sequence_end=True),
        "one row at a time": predict(server, "m", [[1], [1, 2]], sequence_id=9),
        "needs the parameter sequence_id": predict(server, "m", [[1]], sequence_id=0, sequence_start=True),
        "is not open": predict(server, "m", [[1]], sequence_id="9"),
        "'sums'": predict(server, "m", [{"x": [1], "sums": [1, 1]}], sequence_id=9),
    }

    assert all(each.status_code == 400 and text in each.text for text, each in refusals.items())
    assert predict(server, "m", [[2]], sequence_id=9).json()["predictions"] == [{"y": 3, "count": 102}]


def test_the_example_is_a_whole_sequence(server):
    example = server.http.get("/v2/models/m/example").json()

    assert server.http.post("/v2/models/m/infer", json=example).status_code == 200


def test_state_that_mixes_rows_is_found(server):
    def is_dependent(name):
        return "unbatched_reason" in server.http.get(f"/v2/models/{name}/config").text

    assert (is_dependent("leaky"), is_dependent("m")) == (True, False)


def test_a_reload_ends_only_the_sequences_of_what_it_replaces(server):
    predict(server, "m/versions/1", [[1]], sequence_id="kept", sequence_start=True).raise_for_status()
    predict(server, "leaky", [1], sequence_id="lost", sequence_start=True).raise_for_status()

    server.config.write_text(CONFIG.format(models=MODELS, size=4, share=0))
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "Reloaded" in server.log)

    kept = predict(server, "m", [[1]], sequence_id="kept")
    assert (kept.headers["model-version"], kept.json()["predictions"][0]["y"]) == ("1", 2)
    assert "is not open" in predict(server, "m/versions/2", [[1]], sequence_id="kept").text
    assert "is not open" in predict(server, "leaky", [1], sequence_id="lost").text


def test_the_sdk_does_not_resend_a_request_that_may_have_been_applied():
    sent = []

    def lose(request):
        sent.append(request)
        raise httpx.ReadError("reset")

    with Client(transport=httpx.MockTransport(lose)) as client, pytest.raises(ConnectionLost):
        client.infer("m", {"x": np.ones(1, np.float32)}, parameters={"sequence_id": 1})
    assert len(sent) == 1


def test_the_docs_example_runs_and_can_have_no_cache():
    engine = unbatch.Engine(run_examples("docs/sequences.md")["running"], cache_bytes=1000)

    with pytest.raises(LoadError, match="it has state"):
        asyncio.run(engine.__aenter__())
