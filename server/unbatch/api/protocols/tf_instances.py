"""Turns the rows or columns of a predict request into an array for each input."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unbatch.api.protocols.tf_values import read_tensor
from unbatch.models.signature import Signature
from unbatch.models.validation import input_spec
from unbatch_client.errors import InvalidArgument, TooLarge, brief
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_rows import is_bare_object
from unbatch_client.wire.media import is_b64

_MAX_FILLED_VALUES = 2**22  # or one long row and many empty ones could ask for any amount of memory


def by_name(signature: Signature, value: Any) -> dict[str, Any]:
    """Values that come without a name are for the model's main input."""
    if type(value) is dict and _is_named(signature, value):
        return value
    if signature.main_input is not None:
        return {signature.main_input: value}
    raise InvalidArgument(
        f"Model {signature.name!r} has several inputs, so give an object with their names: "
        f"{', '.join(signature.inputs)}."
    )


def _columns_of(signature: Signature, instances: object) -> dict[str, Any]:
    """Each input's values, from those instances that give it."""
    if not isinstance(instances, list) or not instances:
        raise InvalidArgument(f"'instances' is {brief(instances)}, but must be a list of one or more rows.")
    if type(instances[0]) is not dict or not _is_named(signature, instances[0]):
        return by_name(signature, instances)
    columns: dict[str, list[Any]] = {}
    for at, instance in enumerate(instances):
        if not isinstance(instance, dict):
            raise InvalidArgument(f"instances[{at}] is {brief(instance)}, but instances[0] is an object.")
        for name, value in instance.items():
            if value is not None or name not in signature.defaults:  # null asks for the default
                columns.setdefault(name, []).append(value)
    return columns


def read_columns(signature: Signature, columns: Mapping[str, Any], decoder: Decoder) -> dict[str, Array]:
    arrays = {}
    for name, values in columns.items():
        if values is None and name in signature.defaults:
            continue
        try:
            arrays[name] = read_tensor(values, input_spec(signature, name).datatype, decoder)
        except ValueError as error:
            raise InvalidArgument(f"Input {name!r} {error}.") from None
    decoder.check_string_count(sum(array.size for array in arrays.values() if array.dtype.hasobject))
    return arrays


def read_instances(signature: Signature, instances: Any, decoder: Decoder) -> dict[str, Array]:
    """Whole inputs, in the model's own layout."""
    if signature.main_input in signature.json_inputs and isinstance(instances, list):
        instances = [by_name(signature, each) for each in instances]  # any object may be a bare value
    if signature.main_input in signature.defaults and isinstance(instances, list) and None in instances:
        instances = [by_name(signature, each) for each in instances]  # so that null can ask for the default
    arrays = {}
    for name, rows in read_columns(signature, _columns_of(signature, instances), decoder).items():
        spec = signature.inputs[name]
        if not spec.fits_row(rows.shape[1:]):
            hint = " Put a lone instance in a list too." if spec.fits_row(rows.shape) else ""
            raise InvalidArgument(
                f"In each instance, input {name!r} has shape {list(rows.shape[1:])}, "
                f"but must be [{', '.join(map(str, spec.dims))}].{hint}"
            )
        if len(rows) < len(instances):
            rows = _fill_in(signature, name, rows, instances)
        arrays[name] = np.moveaxis(rows, 0, spec.batch_axis) if spec.batch_axis else rows
    if not arrays:  # every instance asks for every default
        for name, default in signature.defaults.items():
            spec = signature.inputs[name]
            if default.ndim or not spec.dim_names:
                row_shape = default.shape if default.ndim else spec.row_shape({})
                arrays[name] = np.moveaxis(
                    np.broadcast_to(default, (len(instances), *row_shape)), 0, spec.batch_axis
                )
                break
    return arrays


def _is_named(signature: Signature, value: dict[str, Any]) -> bool:
    if signature.main_input in signature.json_inputs:
        return not is_bare_object(value, signature.main_input, signature.inputs)
    return not is_b64(value) or "b64" in signature.inputs


def _fill_in(signature: Signature, name: str, given: Array, instances: list[dict[str, Any]]) -> Array:
    """Gives an input's default to the instances that left it out."""
    default = signature.defaults.get(name)
    is_given = [name in each if default is None else each.get(name) is not None for each in instances]
    missing = f"Input {name!r} is missing from instances[{is_given.index(False)}]"
    if default is None:
        raise InvalidArgument(f"{missing}.")
    if default.ndim and default.shape != given.shape[1:]:
        raise InvalidArgument(f"{missing}, and its default doesn't have the shape that the others give it.")
    if is_given.count(False) * given[:1].size > _MAX_FILLED_VALUES:
        raise TooLarge(f"{missing}, and over {_MAX_FILLED_VALUES} defaults are needed. Split the request.")
    rows = np.full((len(is_given), *given.shape[1:]), default, given.dtype)
    rows[is_given] = given
    return rows
