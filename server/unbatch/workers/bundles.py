"""Cuts a bundle, which is several batches that travelled together, into the model's calls."""

import time
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np

from unbatch.core.rows import trim
from unbatch.models.signature import Signature
from unbatch.workers.messages import Run
from unbatch_client.wire.datatypes import Array

# Takes the tensors, the other arguments, the rows, the sizes and the lengths.
RunBatch = Callable[[dict[str, Array], dict[str, Any], int, dict[str, int], Array | None], Mapping[str, Any]]


def run_bundle(
    signature: Signature, bundle: Run, tensors: dict[str, Array], lengths: Array | None, run_batch: RunBatch
) -> tuple[dict[str, Array], int]:
    """The outputs, and how many rows there was no time for."""
    stop_at = time.monotonic() + bundle.time_limit_s
    outputs = {
        name: np.empty(spec.shape(bundle.rows, bundle.sizes), spec.datatype.dtype)
        for name, spec in signature.outputs.items()
    }
    for start in range(0, bundle.rows, bundle.batch_rows):
        if start and time.monotonic() > stop_at:
            return {name: output[:start] for name, output in outputs.items()}, bundle.rows - start
        rows = slice(start, min(start + bundle.batch_rows, bundle.rows))
        own_tensors, arguments, sizes, own_lengths = {}, {}, bundle.sizes, None
        for name, tensor in tensors.items():
            own_tensors[name] = tensor[rows]
        for name, value in bundle.plain_arguments.items():  # the model may change a list that it is given
            arguments[name] = value[rows] if name in signature.inputs else copy(value)
        if lengths is not None:
            own_lengths = lengths[rows]
            own_tensors, sizes = _padded_to_own_longest(signature, own_tensors, sizes, own_lengths)
        for name, value in run_batch(own_tensors, arguments, rows.stop - start, sizes, own_lengths).items():
            outputs[name][rows] = value  # at once, as the model may reuse its arrays
    return outputs, 0


def _padded_to_own_longest(
    signature: Signature, tensors: dict[str, Array], sizes: dict[str, int], lengths: Array
) -> tuple[dict[str, Array], dict[str, int]]:
    """One batch's tensors and sizes. They came padded to the longest row of the whole bundle."""
    longest = lengths.reshape(len(lengths), -1).max(axis=0).tolist()
    sizes = sizes | dict(zip(signature.mixed_dims, longest, strict=True))
    return {
        name: np.ascontiguousarray(trim(tensor, signature.inputs[name].shape(len(tensor), sizes)))
        for name, tensor in tensors.items()
    }, sizes
