"""gRPC with kserve, perf_analyzer, grpcurl and TensorFlow."""

import base64
import csv
import json
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
from kserve import InferenceGRPCClient, InferInput, InferRequest
from kserve.protocol.infer_type import RequestedOutput

from tests.slow.clients.test_perf_analyzer import BRIEFLY
from tests.support.docs_examples import REPOSITORY
from tests.support.serving import ServerProcess, free_port

INSTALLED = REPOSITORY / ".clients"


@pytest.fixture(scope="module")
def address():
    port, command = free_port(), [REPOSITORY / ".venv/bin/unbatch"]
    targets = [
        REPOSITORY / "tests/api/served_models.py:echo",
        REPOSITORY / "tests/api/grpc/models.py",
        *map(Path(__file__).with_name, ("shout.py", "spell.py")),
    ]
    with ServerProcess(*targets, "--grpc-port", port, command=command):
        yield f"127.0.0.1:{port}"


def run(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60)
    assert done.returncode == 0, done.stdout
    return done.stdout


async def test_kserve_mixes_raw_and_typed_inputs(address):
    raw, typed = InferInput("float16", [1, 2], "FP16"), InferInput("str", [1, 2], "BYTES", ["é", ""])
    raw.set_data_from_numpy(np.float16([[0.5, np.inf]]))
    wanted = [RequestedOutput("same_float16"), RequestedOutput("same_str")]
    request = InferRequest("echo", [typed, raw], request_id="mine", request_outputs=wanted)

    async with InferenceGRPCClient(address) as client:
        assert await client.is_server_live() and await client.is_server_ready()
        assert await client.is_model_ready("echo")
        response = await client.infer(request)
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            await client.infer(InferRequest("nope", [raw]))

    assert response.id == "mine"
    assert response.outputs[0].as_numpy().tolist() == [[0.5, np.inf]]
    assert np.ravel(response.outputs[1].as_numpy()).astype(object).tolist() == ["é".encode(), b""]


@pytest.mark.parametrize(
    "arguments",
    [
        "-m team/affine --shape x:4 --concurrency-range 4",
        "-m team/affine --shape x:4 -x 1 -b 8 --async --grpc-compression-algorithm gzip",
        "-m shout --string-data hello --async --streaming --concurrency-range 16",
        "-m spell --string-data hello --async --streaming --concurrency-range 4",
    ],
)
def test_perf_analyzer(address, tmp_path, arguments):
    options = f"-i grpc -u {address} {BRIEFLY} {arguments} -f {tmp_path}/report.csv"
    printed = run(INSTALLED / "perf_analyzer", *options.split())

    (report,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    for column in ("Inferences/Second", "Server Compute Infer"):
        assert float(report[column]) > 0, printed


def test_grpcurl_needs_no_proto_files(address):
    grpcurl = [INSTALLED / "grpcurl/bin/grpcurl", "-plaintext"]
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 1], "contents": {"fp32_contents": [1]}}
    request = json.dumps({"model_name": "team/affine", "inputs": [tensor]})
    spec = json.dumps({"model_spec": {"name": "echo"}})

    assert "tensorflow.serving.PredictionService" in run(*grpcurl, address, "list")
    assert "ModelStreamInfer" in run(*grpcurl, address, "describe")
    assert json.loads(run(*grpcurl, address, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    reply = json.loads(run(*grpcurl, "-d", request, address, "inference.GRPCInferenceService/ModelInfer"))
    assert base64.b64decode(reply["rawOutputContents"][0]) == np.float32(3).tobytes()
    assert "DT_BFLOAT16" in run(
        *grpcurl, "-d", spec, address, "tensorflow.serving.PredictionService/GetModelMetadata"
    )


def test_tf_servings_client(address):
    run(INSTALLED / "tensorflow/bin/python", Path(__file__).with_name("tf_serving_client.py"), address)
