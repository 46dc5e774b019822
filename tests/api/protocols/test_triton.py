"""Triton's extensions, through tritonclient. perf_analyzer itself is in tests/slow/clients."""

import time

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from tests.api.test_tritonclient import as_input
from tests.support.serving import LONGEST_STALL_S


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def test_statistics_count_rows_batches_and_requests(client):
    def totals():
        (stats,) = client.get_inference_statistics("affine", "1")["model_stats"]
        success, fail, queue = (stats["inference_stats"][name] for name in ("success", "fail", "queue"))
        assert success["ns"] > queue["ns"] > 0
        return np.array([stats["inference_count"], stats["execution_count"], success["count"], fail["count"]])

    def infer(shape):
        x = triton.InferInput("x", shape, "FP32")
        x.set_data_from_numpy(np.ones(shape, np.float32))
        client.infer("affine", [x])

    infer([1, 2])
    before = totals()
    infer([3, 2])
    with pytest.raises(InferenceServerException):
        infer([1, 5])
    assert (totals() - before).tolist() == [3, 1, 1, 1]


def test_statistics_give_the_last_inference_and_each_batch_size(client):
    client.infer("affine", [as_input("x", np.ones((37, 2), np.float32))])

    (stats,) = client.get_inference_statistics("affine")["model_stats"]
    by_size = {each["batch_size"]: each["compute_infer"] for each in stats["batch_stats"]}
    assert stats["last_inference"] / 1000 == pytest.approx(time.time(), abs=2 * LONGEST_STALL_S)
    assert by_size[37]["count"] == 1 and by_size[37]["ns"] > 0
    assert sum(each["count"] for each in by_size.values()) == stats["execution_count"]


def test_the_config_writes_a_scalar_as_triton_does_and_that_shape_is_taken(client):
    (n,) = client.get_model_config("team/count")["input"]

    assert (n["dims"], n["reshape"]) == ([1], {"shape": []})
    assert client.infer("team/count", [as_input("n", np.int8([[1], [2]]))]).as_numpy("next").tolist() == [
        2,
        3,
    ]


@pytest.mark.parametrize("binary", [True, False])
def test_classification_gives_each_rows_greatest_values(client, binary):
    texts = as_input("text", np.array([b"banana", b""], object))
    wanted = triton.InferRequestedOutput("vector", binary, class_count=2)

    classes = client.infer("embed", [texts], outputs=[wanted]).as_numpy("vector")

    assert classes.astype(str).tolist() == [["6.000000:0", "3.000000:1"], ["0.100000:2", "0.000000:0"]]


def test_only_the_extensions_that_work_are_announced(client):
    extensions = client.get_server_metadata()["extensions"]

    assert "classification" in extensions and "model_repository" not in extensions  # without model_control


def test_the_index_and_the_statistics_list_every_model(client, http):
    names = http.get("/v2/models").json()["models"]
    index = [{"name": name, "version": "1", "state": "READY", "reason": ""} for name in names]

    assert "team/count" in names
    assert client.get_model_repository_index() == index
    assert http.post("/v2/repository/index", json={"ready": True}).json() == index
    assert [stats["name"] for stats in client.get_inference_statistics()["model_stats"]] == names


@pytest.mark.parametrize(
    ("method", "arguments", "feature"),
    [
        ("load_model", ["affine"], "Loading or unloading"),
        ("unload_model", ["affine"], "Loading or unloading"),
        ("get_system_shared_memory_status", [], "shared memory"),
        ("register_system_shared_memory", ["region", "/key", 8], "shared memory"),
        ("unregister_cuda_shared_memory", [], "shared memory"),
        ("get_trace_settings", ["affine"], "trace"),
        ("get_log_settings", [], "logging"),
    ],
)
def test_an_extension_that_we_lack_is_refused_by_name(client, method, arguments, feature):
    with pytest.raises(InferenceServerException, match=f"{feature}.* is not supported"):
        getattr(client, method)(*arguments)


@pytest.mark.parametrize(
    ("path", "feature"),
    [
        ("/v1/models/affine:classify", "The classify API"),
        ("/v1/models/affine/versions/1:regress", "The regress API"),
        ("/v1/responses", "The responses API"),
    ],
)
def test_so_are_routes_that_tritonclient_does_not_use(http, path, feature):
    response = http.post(path, json={})
    assert (response.status_code, response.json()["error"].startswith(feature)) == (400, True)
