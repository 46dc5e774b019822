"""How a model is described in TF Serving's REST API."""

from typing import Any

import numpy as np

from unbatch.api.protocols.tf import SIGNATURE_NAME
from unbatch.api.protocols.tf_values import strings_as_json
from unbatch.models.samples import sample_example
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.wire.json_rows import parse_rows
from unbatch_client.wire.values import to_json

_RENAMED_TYPES = {
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "str": "string",
    "bytes": "string",
    "json": "string",
}


def version_status(version: str, *, is_ready: bool, is_draining: bool) -> dict[str, Any]:
    state = "UNLOADING" if is_draining else "AVAILABLE" if is_ready else "LOADING"
    return {"version": version, "state": state, "status": {"error_code": "OK", "error_message": ""}}


def model_metadata(signature: Signature) -> dict[str, Any]:
    def tensor(name: str, spec: TensorSpec) -> dict[str, Any]:
        dims = [{"size": str(size), "name": ""} for size in spec.shape(-1, {})]
        return {
            "dtype": f"DT_{_RENAMED_TYPES.get(spec.datatype.name, spec.datatype.name).upper()}",
            "tensor_shape": {"dim": dims, "unknown_rank": False},
            "name": f"{name}:0",
        }

    definition = {
        "inputs": {name: tensor(name, spec) for name, spec in signature.inputs.items()},
        "outputs": {name: tensor(name, spec) for name, spec in signature.reply_outputs.items()},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": signature.name, "signature_name": "", "version": signature.version},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE_NAME: definition}}},
    }


def example_body(signature: Signature) -> dict[str, Any]:
    """A predict request that works, in the row form."""
    example = sample_example(signature)
    columns = {}
    for name, spec in signature.inputs.items():
        array = np.moveaxis(example[name], spec.batch_axis, 0)
        if spec.datatype.is_float:  # /docs is strict JSON, so NaN is spelled out
            array = np.array(to_json(array), object).reshape(array.shape)
        if spec.datatype.is_json:
            columns[name] = parse_rows(array)
        else:
            columns[name] = strings_as_json(name, array) if spec.datatype.is_string else array.tolist()
    rows = zip(*columns.values(), strict=True)
    is_bare = len(columns) == 1 and not signature.json_inputs
    instances = [row[0] if is_bare else dict(zip(columns, row, strict=True)) for row in rows]
    parameters = signature.parameters_in(example)
    return {"instances": instances, "parameters": parameters} if parameters else {"instances": instances}
