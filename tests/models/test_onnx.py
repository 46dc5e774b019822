import asyncio

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import unbatch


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


async def test_a_graph_without_a_batch_axis_is_refused(tmp_path):
    with pytest.raises(unbatch.LoadError, match=r"'a:0'.*must be a tensor with a batch axis"):
        async with unbatch.Engine(save_adder(tmp_path / "scalar.onnx", [])):
            pass
