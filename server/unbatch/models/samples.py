"""A request for any model, made from its signature."""

import json
from typing import Any

import numpy as np

from unbatch.models.json_samples import sample_value
from unbatch.models.signature import Signature
from unbatch_client.wire.json_rows import json_example
from unbatch_client.wire.values import convert


def sample_example(signature: Signature, named_dimension_size: int = 4) -> dict[str, Any]:
    """The model's own example if it has one, and otherwise a row of ones."""
    if signature.example is not None:
        return dict(signature.example)
    example: dict[str, Any] = {}
    for name, spec in signature.inputs.items():
        if spec.datatype.is_json:
            value = signature.defaults.get(name, json_example(sample_value(json.loads(spec.schema or "{}"))))
        else:
            value = convert("some text" if spec.datatype.is_string else 1, spec.datatype)
        example[name] = np.broadcast_to(value, spec.shape(1, {}, named_dimension_size))
    for name, parameter in signature.parameters.items():
        if parameter.required and name in signature.shared_inputs:
            example[name] = signature.shared_inputs[name].sample
        elif parameter.required:
            item = parameter.kind(1) if parameter.kind else parameter.choices[0]
            example[name] = [item] if parameter.is_list else item
    return example
