"""Cuts a bundle, which is several batches that travelled together, into the model's calls."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np

from unbatch.models.signature import Signature
from unbatch.workers.messages import Run
from unbatch_client.wire.datatypes import Array

RunBatch = Callable[[Run, dict[str, Array], Array | None], Mapping[str, Any]]


def run_bundle(
    signature: Signature, bundle: Run, tensors: dict[str, Array], lengths: Array | None, run_batch: RunBatch
) -> dict[str, Any]:
    """Each batch's outputs are copied at once, as the model may reuse its arrays."""
    outputs = {
        name: np.empty(spec.shape(bundle.rows, bundle.sizes), spec.datatype.dtype)
        for name, spec in signature.outputs.items()
    }
    for start in range(0, bundle.rows, bundle.batch_rows):
        rows = slice(start, min(start + bundle.batch_rows, bundle.rows))
        strings = {name: bundle.plain_arguments[name][rows] for name in signature.string_inputs}
        # The model may change a list that it is given.
        parameters = {
            name: copy(bundle.plain_arguments[name]) for name in bundle.plain_arguments.keys() - strings
        }
        batch = Run(rows.stop - start, bundle.sizes, parameters | strings)
        own_tensors = {name: tensor[rows] for name, tensor in tensors.items()}
        for name, value in run_batch(batch, own_tensors, None if lengths is None else lengths[rows]).items():
            outputs[name][rows] = value
    return outputs
