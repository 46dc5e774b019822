import asyncio
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import unbatch
from tests.models.test_onnx_graphs import GRAPHS, MASKED, SCALED
from tests.support.onnx_graphs import save_graph
from tests.support.serving import ServerProcess, batch_size, tensor
from unbatch_client import AsyncClient, Client

SERVED = {
    "scaled": SCALED,
    "masked": MASKED,
    "whole": GRAPHS["a count of hits"][0],
    # One row of hits for one row of input, and as long as there are hits.
    "detector": "(float[1,4] x) => (int64[1,found] hits) <float half = {0.5}, int64[1] second = {1}>"
    "{over = Greater(x, half) at = NonZero(over) hits = Gather(at, second)}",
    "words": "(map(string, float) counts) => (seq(map(int64, float)) y)"
    '{x = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (counts)'
    " y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 7]> (x)}",
}


def save_adder(path, shape):
    tensors = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in ("a:0", "b")]
    output = helper.make_tensor_value_info("sum", TensorProto.FLOAT, shape)
    graph = helper.make_graph([helper.make_node("Add", ["a:0", "b"], ["sum"])], "adder", tensors, [output])
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]), path)
    return path


@pytest.mark.parametrize(
    ("graph_shape", "sent_shape", "batch_size"),
    [
        (["N", "seq", 2], (3, 5, 2), 6),
        ([None, 2], (3, 2), 6),
        (["seq", "batch"], (5, 3), 6),
        ([1, 2], (3, 2), 1),
    ],
)
async def test_the_signature_comes_from_the_graph(tmp_path, graph_shape, sent_shape, batch_size):
    a, b = np.random.default_rng(0).random((2, *sent_shape), np.float32)
    async with unbatch.Engine(save_adder(tmp_path / "my adder.onnx", graph_shape)) as engine:
        first, second = await asyncio.gather(
            engine.infer({"a:0": a, "b": b}), engine.infer({"a:0": a, "b": a})
        )

    np.testing.assert_array_equal(first["sum"], a + b)
    np.testing.assert_array_equal(second["sum"], a + a)
    assert first.batch_size == batch_size


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    (folder / "config.toml").write_text("""
        [models.detector]
        cache_bytes = 100_000

        [models.masked]
        pad = { x = 0, mask = 0 }
        max_batch_size = 2
        batch_timeout_micros = 20_000_000
    """)
    files = [save_graph(folder / f"{name}.onnx", text) for name, text in SERVED.items()]
    with ServerProcess(*files, "--config", folder / "config.toml") as server:
        yield server


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        ("scaled:predict", {"inputs": {"x": [[1, 2]], "gain": 3}}, {"outputs": [[3, 6]]}),
        ("scaled:predict", {"instances": [{"x": [1, 2], "gain": 3}] * 2}, {"predictions": [[3, 6]] * 2}),
        ("scaled:predict?gain=3", {"inputs": {"x": [[1, 2]], "gain": None}}, {"outputs": [[3, 6]]}),
        ("scaled:predict?gain=3", {"instances": [[1, 2]]}, {"predictions": [[3, 6]]}),
        ("whole:predict", {"inputs": [[0, 1, 0, 1]]}, {"outputs": [[0, 1], [0, 3]]}),
        ("whole:predict", {"instances": [[0, 1, 0, 1]]}, {"predictions": [[0, 1], [0, 3]]}),
        ("detector:predict", {"inputs": [[0, 1, 0, 1]]}, {"outputs": [[1, 3]]}),
        ("detector:predict", {"instances": [[0, 1, 0, 1], [1, 0, 0, 0]]}, {"predictions": [[1, 3], [0]]}),
        ("words:predict", {"instances": [{"b": 2}]}, {"predictions": [{"4": 0, "7": 2}]}),
    ],
)
def test_predict(server, path, body, reply):
    assert server.http.post(f"/v1/models/{path}", json=body).json() == reply


async def test_each_caller_gets_its_own_shared_value(server):
    async with AsyncClient(server.url) as client:
        gains = [at % 3 for at in range(24)]
        results = await asyncio.gather(*(client.infer("scaled", {"x": [1, 2], "gain": g}) for g in gains))

    assert [result["y"].tolist() for result in results] == [[gain, 2 * gain] for gain in gains]


def test_map_keeps_each_row_its_own_size_and_shared_value(server):
    with Client(server.url) as client:
        hits = client.map("detector", [[0, 1, 0, 1], [0, 0, 0, 0], [1, 0, 0, 0]])
        scaled = client.map("scaled", [{"x": [1, 2], "gain": gain} for gain in (2, 2, 3)])

        assert [result["hits"].tolist() for result in hits] == [[1, 3], [], [0]]
        assert [result["y"].tolist() for result in scaled] == [[2, 4], [2, 4], [3, 6]]


async def test_pad_lets_different_lengths_share_a_batch(server):
    bodies = [{"inputs": [tensor(name, "FP32", [1, n], [2] * n) for name in ("x", "mask")]} for n in (1, 3)]
    post = partial(asyncio.to_thread, server.http.post, "/v2/models/masked/infer")

    replies = await asyncio.gather(*(post(json=body) for body in bodies))

    assert [reply.json()["outputs"][0]["data"] for reply in replies] == [[4], [4, 4, 4]]
    assert list(map(batch_size, replies)) == [2, 2]
