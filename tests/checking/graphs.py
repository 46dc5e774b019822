"""Tiny ONNX files."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def _save(path, nodes, constants=()):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 4]) for name in "xy")
    graph = helper.make_graph(nodes, path.stem, [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def softmax(path, axis):
    return _save(path, [helper.make_node("Softmax", ["x"], ["y"], axis=axis)])


def lookup_from_100(path):
    """Fails unless every input is 100 or 101."""
    constants = {"first": np.float32(100), "table": np.float32([0.5, 1.5])}
    nodes = [
        helper.make_node("Sub", ["x", "first"], ["offset"]),
        helper.make_node("Cast", ["offset"], ["index"], to=TensorProto.INT64),
        helper.make_node("Gather", ["table", "index"], ["y"]),
    ]
    return _save(path, nodes, [numpy_helper.from_array(np.array(v), name) for name, v in constants.items()])
