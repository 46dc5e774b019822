"""Cuts a bundle, which is several batches that travelled together, into the model's calls."""

import time
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np

from unbatch.models.signature import Signature
from unbatch.workers.messages import Run
from unbatch_client.wire.datatypes import Array

# Takes the model's arguments, the rows, the sizes and the lengths.
RunBatch = Callable[[dict[str, Any], int, dict[str, int], Array | None], Mapping[str, Any]]


def run_bundle(
    signature: Signature, bundle: Run, inputs: dict[str, Any], lengths: Array | None, run_batch: RunBatch
) -> tuple[dict[str, Array], int]:
    """The outputs, and how many rows there was no time for."""
    stop_at = time.monotonic() + bundle.time_limit_s
    outputs = {
        name: np.empty(spec.shape(bundle.rows, bundle.sizes), spec.datatype.dtype)
        for name, spec in signature.outputs.items()
    }
    columns = [(name, value) for name, value in inputs.items() if name in signature.inputs]
    parameters = [(name, value) for name, value in inputs.items() if name not in signature.inputs]
    for start in range(0, bundle.rows, bundle.batch_rows):
        if start and time.monotonic() > stop_at:
            return {name: output[:start] for name, output in outputs.items()}, bundle.rows - start
        rows, arguments = slice(start, min(start + bundle.batch_rows, bundle.rows)), {}
        for name, column in columns:
            arguments[name] = column[rows]
        for name, value in parameters:
            arguments[name] = copy(value)  # the model may change a list that it is given
        own = run_batch(
            arguments, rows.stop - start, bundle.sizes, None if lengths is None else lengths[rows]
        )
        for name, value in own.items():
            outputs[name][rows] = value  # at once, as the model may reuse its arrays
    return outputs, 0
