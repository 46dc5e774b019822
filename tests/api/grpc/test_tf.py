"""TF Serving's methods. tests/slow/clients calls them with TensorFlow's own messages."""

import numpy as np
import pytest

from tests.api.grpc.calling import AFFINE, failure
from unbatch.api.grpc.methods import METHODS

FLOAT, INT8, STRING, HALF = 1, 6, 7, 19


@pytest.fixture(scope="module")
def call(channel):
    def call(name, **fields):
        ((path, method),) = [each for each in METHODS.items() if each[1].name == name]
        message = method.request_type(**fields).SerializeToString()
        return method.reply_type.FromString(channel.unary_unary(path.decode())(message))

    return call


def tensor(dtype, shape, **values):
    return {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in shape]}, **values}


@pytest.mark.parametrize(
    ("name", "given", "field", "expected"),
    [
        ("float32", tensor(FLOAT, [1, 2], tensor_content=np.float32([1, 2]).tobytes()), "float_val", [1, 2]),
        ("float32", tensor(FLOAT, [2, 2], float_val=[1, np.inf]), "float_val", [1, np.inf, np.inf, np.inf]),
        ("float32", tensor(FLOAT, [2]), "float_val", [0, 0]),
        ("float32", tensor(FLOAT, [0, 2]), "float_val", []),
        ("float16", tensor(HALF, [1, 2], half_val=[0x3C00, 0xC000]), "half_val", [0x3C00, 0xC000]),
        ("int8", tensor(INT8, [1, 2], int_val=[-128, 127]), "int_val", [-128, 127]),
        ("str", tensor(STRING, [1, 2], string_val=["é".encode()]), "string_val", ["é".encode()] * 2),
        ("bytes", tensor(STRING, [1, 1]), "string_val", [b""]),
    ],
)
def test_predict_answers_in_typed_lists(call, name, given, field, expected):
    reply = call("Predict", model_spec={"name": "echo"}, inputs={name: given}, output_filter=[f"same_{name}"])

    (same,) = reply.outputs.values()
    assert same == type(same)(dtype=given["dtype"], tensor_shape=given["tensor_shape"], **{field: expected})
    assert (reply.model_spec.name, reply.model_spec.version.value) == ("echo", 1)


@pytest.mark.parametrize(
    ("given", "code", "text"),
    [
        (tensor(FLOAT, [2**20, 2**20], float_val=[1]), "RESOURCE_EXHAUSTED", "max_body_bytes"),
        (tensor(STRING, [1, 4000], string_val=[bytes(2**16)]), "RESOURCE_EXHAUSTED", "max_body_bytes"),
        (tensor(STRING, [1, 7000]), "RESOURCE_EXHAUSTED", "max_strings"),
        (tensor(FLOAT, [-1, -2]), "INVALID_ARGUMENT", "sizes run from 0"),
        (tensor(FLOAT, [1, 1], float_val=[1, 2]), "INVALID_ARGUMENT", "has 2 values"),
        (tensor(FLOAT, [1, 1], double_val=[1]), "INVALID_ARGUMENT", "go in float_val"),
        (tensor(INT8, [1, 1], int_val=[300]), "INVALID_ARGUMENT", "holds 300"),
        (tensor(HALF, [1, 1], half_val=[2**16]), "INVALID_ARGUMENT", "16 bits"),
        (tensor(8, [1, 1]), "INVALID_ARGUMENT", "dtype 8"),
    ],
)
def test_bad_tensors(call, given, code, text):
    ended = failure(call, "Predict", model_spec={"name": AFFINE}, inputs={"x": given})
    assert (ended[0], text in ended[1]) == (code, True), ended


@pytest.mark.parametrize("method", ["Predict", "GetModelMetadata", "GetModelStatus"])
@pytest.mark.parametrize("spec", [{"name": "nope"}, {"version": {"value": 2}}, {"version_label": "stable"}])
def test_what_is_not_served_is_not_found(call, method, spec):
    assert failure(call, method, model_spec={"name": AFFINE} | spec)[0] == "NOT_FOUND"


def test_status_and_metadata(call):
    (status,) = call("GetModelStatus", model_spec={"name": AFFINE}).model_version_status
    reply = call("GetModelMetadata", model_spec={"name": AFFINE}, metadata_field=["signature_def"])

    assert (status.version, status.state) == (1, status.AVAILABLE)
    assert reply.metadata["signature_def"].TypeName() == "tensorflow.serving.SignatureDefMap"
    assert b"serving_default" in reply.metadata["signature_def"].value
