"""Calls the server at the address given, as a user of TF Serving would, in TensorFlow's environment."""

import sys

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import get_model_metadata_pb2 as metadata
from tensorflow_serving.apis import get_model_status_pb2 as status
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

channel = grpc.insecure_channel(sys.argv[1])
stub, spec = PredictionServiceStub(channel), {"name": "echo", "version": {"value": 1}}

reply = stub.GetModelMetadata(
    metadata.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
)
signatures = metadata.SignatureDefMap()
assert reply.metadata["signature_def"].Unpack(signatures)
declared = signatures.signature_def["serving_default"].inputs
assert len(declared) == 15

for name, info in declared.items():
    dtype = tf.as_dtype(info.dtype)
    assert dtype.name == ("string" if name in ("str", "bytes") else name)
    assert tf.TensorShape(info.tensor_shape).as_list() == [None, None]
    first, second = (b"a", b"") if dtype == tf.string else (1, 0)
    # TensorFlow sends a whole array as raw bytes, and one value as a list that fills the shape.
    whole = tf.make_tensor_proto(np.array([[first, second]], dtype.as_numpy_dtype), dtype)
    filled = tf.make_tensor_proto(np.array(first, dtype.as_numpy_dtype), dtype, shape=[2, 3])
    for tensor in (whole, filled):
        same = stub.Predict(PredictRequest(model_spec=spec, inputs={name: tensor})).outputs[f"same_{name}"]
        assert same.dtype == tensor.dtype
        assert tf.make_ndarray(same).tolist() == tf.make_ndarray(tensor).tolist(), name

reply = ModelServiceStub(channel).GetModelStatus(status.GetModelStatusRequest(model_spec=spec))
assert [(each.version, each.state) for each in reply.model_version_status] == [
    (1, status.ModelVersionStatus.AVAILABLE)
]
