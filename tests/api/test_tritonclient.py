"""The unmodified tritonclient against the real server."""

import asyncio

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def as_input(name, array, binary=True):
    tensor = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array, binary_data=binary)


def extremes(name):
    if name == "bool":
        return np.array([[True, False]])
    if name == "str":
        return np.array([[b"", "é\0".encode(), b'"\\\n']], object)
    if "int" in name:
        return np.array([[np.iinfo(name).min, np.iinfo(name).max, np.iinfo(name).max - 2]], name)
    info = np.finfo(name)
    return np.array([[info.max, info.smallest_subnormal, 0.1, -0.0, np.nan, np.inf, -np.inf]], name)


TYPES = [
    "bool",
    "str",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", TYPES)
def test_values_survive_exactly(client, name, binary):
    sent = extremes(name)
    wanted = triton.InferRequestedOutput(f"same_{name}", binary_data=binary)
    received = client.infer("echo", [as_input(name, sent, binary)], outputs=[wanted]).as_numpy(f"same_{name}")

    if name == "str":
        assert [each if binary else each.encode() for each in received[0]] == sent[0].tolist()
    else:
        assert (received.dtype, received.tobytes()) == (sent.dtype, sent.tobytes())


def test_any_bytes_and_bfloat16_survive_in_binary(client):
    blobs = np.array([[bytes(range(256)), b"\0\0"]], object)
    floats = np.array([[1.5, -3e38]], ml_dtypes.bfloat16)
    result = client.infer("echo", [as_input("bytes", blobs), as_input("bfloat16", floats)])

    assert result.as_numpy("same_bytes").tolist() == blobs.tolist()
    assert result.as_numpy("same_bfloat16").tolist() == floats.tolist()


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("length", [3, 60_000])
def test_compressed_requests(client, algorithm, binary, length):
    x = np.arange(length)[None]
    result = client.infer(
        "negate",
        [as_input("x", x, binary)],
        outputs=[triton.InferRequestedOutput("y", binary_data=binary)],
        request_compression_algorithm=algorithm,
        response_compression_algorithm=algorithm,
    )

    np.testing.assert_array_equal(result.as_numpy("y"), -x)


def test_health_metadata_and_config(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("team/affine", "1")
    assert not client.is_model_ready("absent") and not client.is_model_ready("negate", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]

    outputs = client.get_model_metadata("team/affine")["outputs"]
    assert [(each["name"], each["datatype"], each["shape"]) for each in outputs] == [
        ("y", "FP32", [-1, 4]),
        ("big", "FP32", [-1, -1]),
        ("big_lengths", "INT64", [-1]),
    ]
    config = client.get_model_config("negate")
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (64, [-1])


def test_id_parameters_priority_and_timeout(client):
    x = as_input("x", np.array([[1, 2, 3, 200]], np.float32))
    result = client.infer(
        "team/affine", [x], "1", request_id="a", priority=1, timeout=10**7, parameters={"scale": 3}
    )

    assert result.get_response()["id"] == "a"
    assert result.as_numpy("y").tolist() == [[4, 7, 10, 601]]
    assert result.as_numpy("big").tolist() == [[200]]


def test_errors_reach_the_client_as_text(client):
    with pytest.raises(
        InferenceServerException, match=r"\[400\] Input 'x' has shape \[1, 3\], but must be \[rows, 4\]"
    ):
        client.infer("team/affine", [as_input("x", np.ones((1, 3), np.float32))])
    with pytest.raises(InferenceServerException, match=r"\[404\] Request for unknown model: 'absent'"):
        client.infer("absent", [as_input("x", np.ones(1))])


async def test_thousands_of_concurrent_requests_each_get_their_own_rows(server):
    rng = np.random.default_rng(0)
    shapes = zip(rng.choice([1, 1, 1, 2, 7, 150], 2000), rng.choice([1, 3], 2000), strict=True)
    sent = [rng.integers(-(2**62), 2**62, shape) for shape in shapes]

    def batches_so_far():
        line = 'unbatch_batch_size_rows_count{model="negate"} '
        return float(server.http.get("/metrics").text.partition(line)[2].split()[0])

    async def call(at, x):
        wanted = [triton.InferRequestedOutput("y", binary_data=bool(at % 3))]
        return (await client.infer("negate", [as_input("x", x, bool(at % 2))], outputs=wanted)).as_numpy("y")

    before = batches_so_far()
    async with triton_aio.InferenceServerClient(f"127.0.0.1:{server.port}", conn_limit=500) as client:
        received = await asyncio.gather(*(call(at, x) for at, x in enumerate(sent)))

    for x, y in zip(sent, received, strict=True):
        np.testing.assert_array_equal(y, -x, strict=True)
    batches_if_none_were_shared = sum(-(-len(x) // 64) for x in sent)
    assert batches_so_far() - before < 0.9 * batches_if_none_were_shared
