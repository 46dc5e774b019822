"""Values in, arrays out, and the errors in between."""

import socket
import subprocess
import sys

import httpx
import numpy as np
import pytest

from unbatch_client import Client, DeadlineExceeded, InvalidArgument, ModelError, NotFound
from unbatch_client.metadata import ModelMetadata


@pytest.mark.parametrize(
    "inputs",
    [
        {"x": np.float32([[1, 2]])},
        {"x": np.float64([[1, 2]])},
        {"x": [[1, 2]]},
        np.int8([[1, 2]]),
        [(1, 2.0)],
    ],
)
def test_arrays_and_lists_go_in_by_name_or_bare(client, inputs):
    np.testing.assert_array_equal(client.infer("affine", inputs)["y"], np.float32([[3, 5]]), strict=True)


def test_lists_and_doubles_travel_in_binary_as_the_declared_type(connect, gateway):
    client = connect(gateway.url)
    client.infer("affine", [[1, 2]])
    client.infer("affine", {"x": np.zeros((1, 2))})

    sent = {"name": "x", "datatype": "FP32", "shape": [1, 2], "parameters": {"binary_data_size": 8}}
    assert [post["inputs"] for post in gateway.posts] == [[sent], [sent]]


def test_json_is_sent_on_request(connect, gateway):
    result = connect(gateway.url, binary=False).infer("affine", [[1, 2]])

    assert gateway.posts[0]["inputs"][0]["data"] == [1, 2]
    assert result["y"].tolist() == [[3, 5]]


def test_a_single_example_comes_back_without_a_batch_axis(client):
    assert client.infer("affine", [1, 2], parameters={"scale": np.float32(10)})["y"].tolist() == [11, 21]


def test_text_comes_back_as_text_and_bytes_as_bytes(client):
    result = client.infer("shout", ["süß", ""])

    assert result["shout"].tolist() == ["SÜSS", ""]
    assert result["raw"].tolist() == ["süß".encode() + b"\xff\0", b"\xff\0"]


def test_outputs_can_be_chosen(client):
    result = client.infer("shout", {"text": "a", "times": 3}, outputs=["shout"])

    assert {name: array.item() for name, array in result.items()} == {"shout": "AAA"}


def test_a_result_says_how_it_was_computed_and_can_be_written_to(client):
    result = client.infer("affine", np.zeros((3, 2)), parameters={"sleep_s": 0.02})
    result["y"] += 1

    assert result.batch_size == 3
    assert result.compute_ms >= 20
    assert result.queue_ms >= 0
    assert result.request_id
    assert "batch_size=3" in repr(result)


def test_a_body_larger_than_the_socket_buffers_makes_the_round_trip(client):
    state = np.arange(1_000_000).reshape(2, 1, -1)

    np.testing.assert_array_equal(client.infer("sideways", state)["negated"], -state)


@pytest.mark.parametrize(
    ("model", "inputs", "error", "cause"),
    [
        ("affine", [[1, 2, 3]], InvalidArgument, "shape"),
        ("affine", [[1, "two"]], InvalidArgument, "'x' holds 'two'"),
        ("affine", {"z": [1, 2]}, InvalidArgument, "no input 'z'"),
        ("shout", {"text": "a", "times": 1.5}, InvalidArgument, "holds 1.5"),
        ("affine", [[-13, 0]], ModelError, None),
        ("missing", [[1, 2]], NotFound, "missing"),
        ("affine?x=\r\n", {"x": np.float32([1, 2])}, NotFound, None),
    ],
)
def test_an_error_has_its_class_and_its_cause(client, model, inputs, error, cause):
    with pytest.raises(error, match=cause):
        client.infer(model, inputs)


def test_metadata_names_the_batch_axis_and_the_optional_inputs(client):
    assert client.metadata("sideways").inputs["state"].dims == (2, "batch", "seq")
    assert [tensor.optional for tensor in client.metadata("shout").inputs.values()] == [False, True]
    assert "binary_tensor_data" in client.server_metadata()["extensions"]


@pytest.mark.parametrize(
    ("max_batch_size", "dims", "max_request_rows"),
    [(8, ("batch", "dim1"), 8), (None, ("batch", "dim1"), None), (0, ("dim0", "dim1"), None)],
)
def test_tritons_config_decides_whether_there_is_a_batch_axis(max_batch_size, dims, max_request_rows):
    described = {"name": "m", "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, -1]}], "outputs": []}

    model = ModelMetadata.from_json(described, max_batch_size)

    assert (model.inputs["x"].dims, model.max_request_rows) == (dims, max_request_rows)


def test_probes_of_a_running_server(client):
    client.wait_until_ready("affine")

    assert [client.is_live(), client.is_ready(), client.is_ready("affine")] == [True, True, True]
    assert not client.is_ready("missing")


def test_probes_of_a_port_where_nothing_listens(connect):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        client = connect(f"127.0.0.1:{reserved.getsockname()[1]}")

        assert [client.is_live(), client.is_ready()] == [False, False]
        with pytest.raises(DeadlineExceeded, match=r"not ready in time\. No answer from"):
            client.wait_until_ready(timeout_micros=160_000)


@pytest.mark.parametrize(
    "url", ["", "ftp://127.0.0.1", "127.0.0.1:x", "127.0.0.1:99999", "http://me:pw@127.0.0.1"]
)
def test_a_bad_url_is_refused_at_once(url):
    with pytest.raises(ValueError, match="URL"):
        Client(url)


def test_a_stock_httpx_transport_can_stand_in(gateway):
    gateway.script = ["hang_up"]
    with Client(gateway.url, transport=httpx.HTTPTransport()) as client:
        assert client.infer("affine", [1, 2])["y"].tolist() == [3, 5]


def test_httpx_is_loaded_only_with_a_client_and_the_server_never():
    script = """
import sys, unbatch_client.wire.codec, unbatch_client.errors, unbatch_client.result
assert "httpx" not in sys.modules
from unbatch_client import AsyncClient, Client
assert not {"unbatch", "tqdm", "matplotlib"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
