"""Calls a server with tritonclient's messages, which are compiled from Triton's own definitions."""

import queue
from pathlib import Path

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype

MODELS = Path(__file__).with_name("models.py")
ECHO = f"{Path(__file__).parents[1]}/served_models.py:echo"
AFFINE = "team/affine"


def inputs(**arrays):
    return [
        triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in arrays.items()
    ]


def parameters(**values):
    kinds = {bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"}
    return {name: {kinds[type(value)]: value} for name, value in values.items()}


def affine_request(x=((1, 2),), id="", **given):
    x = np.float32(x)
    return service_pb2.ModelInferRequest(
        model_name=AFFINE,
        id=id,
        inputs=[{"name": "x", "datatype": "FP32", "shape": x.shape}],
        raw_input_contents=[x.tobytes()],
        parameters=parameters(**given),
    )


def countdown_request(n, id="", **given):
    tensor = {"name": "n", "datatype": "INT64", "shape": [1], "contents": {"int64_contents": [n]}}
    return service_pb2.ModelInferRequest(
        model_name="countdown", id=id, inputs=[tensor], parameters=parameters(**given)
    )


def output(response, name):
    return triton.InferResult(response).as_numpy(name)


def failure(call, *arguments, **options):
    """The name of the code that the call ends with, and its text."""
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **options)
    return raised.value.code().name, raised.value.details()


def open_stream(stub, **options):
    """A function that sends a request, or None for no more, and an iterator of the replies."""
    requests = queue.SimpleQueue()
    return requests.put, stub.ModelStreamInfer(iter(requests.get, None), timeout=30, **options)
