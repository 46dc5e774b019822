"""Splits an `infer` call whose rows differ in shape into requests, and joins their results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from unbatch_client.metadata import ModelMetadata, TensorMetadata
from unbatch_client.packing import Pack, unpack
from unbatch_client.result import Result
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.padding import check_padded_size, lengths_from_inputs, pad_value
from unbatch_client.wire.shape_groups import Group, positions_by_shape, rows_in, stack_group


def groups_of(model: ModelMetadata, inputs: object) -> list[Group]:
    """Sorts the rows by their shapes, and by the optional inputs that they give. Empty if all are alike."""
    specs, optional = model.row_specs, model.optional_inputs
    if not model.is_batched or not (optional or model.input_dims):
        return []
    rows = [
        {name: value for name, value in row.items() if value is not None or name not in optional}
        for row in rows_in(model.by_name(inputs), specs, optional)
    ]
    alike = positions_by_shape(rows, specs)
    return [stack_group(rows, positions, specs) for positions in alike] if len(alike) > 1 else []


def join_results(model: ModelMetadata, groups: Sequence[Group], results: Sequence[Result]) -> Result:
    """One result with every group's rows, back in the caller's order."""
    by_position: dict[int, Result] = {}
    for (positions, arrays), result in zip(groups, results, strict=True):
        by_position.update(
            zip(positions, unpack(Pack(model, 0, len(positions), arrays), result), strict=True)
        )
    rows = [by_position[at] for at in range(len(by_position))]

    joined, lengths = Result(), {}
    for name in rows[0]:
        values, tensor = [row[name] for row in rows], model.outputs.get(name)
        if isinstance(results[0][name], list):  # of JSON values
            joined[name] = values
        elif tensor is None or len({value.shape for value in values}) == 1:
            joined[name] = np.stack(values, (tensor and tensor.batch_axis) or 0)
        else:
            shapes = np.array([value.shape for value in values], np.int64)
            joined[name] = _padded(tensor, values, shapes.max(axis=0).tolist())
            named = [dim for dim in tensor.row_dims if isinstance(dim, str)]
            unlisted = model.input_dims if f"{name}_lengths" in model.outputs else named
            lengths[name] = lengths_from_inputs(shapes, tensor.row_dims, unlisted)
    for name, own in lengths.items():
        # The metadata lists the lengths of a dimension that only the output names. These replace them.
        is_models_own = f"{name}_lengths" in model.outputs and not model.has_own_dim(name)
        if own is not None and not is_models_own:
            joined[f"{name}_lengths"] = own
    vars(joined).update(_details(results), model_version=results[0].model_version)
    return joined


def _padded(tensor: TensorMetadata, rows: list[Array], row_shape: list[int]) -> Array:
    shape, dtype = (len(rows), *row_shape), rows[0].dtype
    check_padded_size(tensor.name, sum(row.nbytes for row in rows), math.prod(shape) * dtype.itemsize)
    padded = np.full(shape, pad_value(tensor.datatype), dtype)
    for at, row in enumerate(rows):
        padded[at][tuple(map(slice, row.shape))] = row
    return np.moveaxis(padded, 0, tensor.batch_axis or 0)


def _details(results: Sequence[Result]) -> dict[str, Any]:
    """The joined result's attributes. The requests went one after another, so their times add up."""
    if any(result.batch_size is None for result in results):
        return {"request_id": results[0].request_id}
    return {
        "queue_ms": sum(result.queue_ms or 0 for result in results),
        "compute_ms": sum(result.compute_ms or 0 for result in results),
        "batch_size": max(result.batch_size or 0 for result in results),
        "request_id": results[0].request_id,
    }
