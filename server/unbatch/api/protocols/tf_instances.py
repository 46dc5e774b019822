"""Turns the rows or columns of a predict request into an array for each input."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unbatch.api.protocols.codec import check_quick
from unbatch.api.protocols.tf_values import read_tensor
from unbatch.models.signature import Signature
from unbatch.models.validation import input_spec
from unbatch_client.errors import InvalidArgument, TooLarge, brief
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_rows import is_bare_object
from unbatch_client.wire.media import is_b64

CELL_COST_BYTES = 32  # one input of one row, if it is read by itself, takes as long as this much JSON
_MAX_FILLED_VALUES = 2**22  # or one long row and many empty ones could ask for any amount of memory


def by_name(signature: Signature, value: Any) -> dict[str, Any]:
    """Values that come without a name are for the model's main input."""
    if is_record(signature, value):
        return dict(value)
    if signature.main_input is not None:
        return {signature.main_input: value}
    raise InvalidArgument(
        f"Model {signature.name!r} has several inputs, so give an object with their names: "
        f"{', '.join(signature.inputs)}."
    )


def bare_json_values(signature: Signature, name: str, instances: list[Any]) -> list[Any]:
    """For a model whose only input is JSON. Few instances have its name as a key, and so need a look."""
    return [
        by_name(signature, each)[name] if type(each) is dict and name in each else each for each in instances
    ]


def record_of(signature: Signature, instance: Any) -> dict[str, Any]:
    """The values that one instance gives, by input. Each has the rank that the model declares."""
    if _is_plain_row(signature, instance):
        if len(instance) != len(signature.inputs):
            raise InvalidArgument(
                f"The instance {brief(instance)} has {len(instance)} values, but a list needs one for each "
                f"input, in this order: {', '.join(signature.inputs)}. An object can give them by name."
            )
        instance = dict(zip(signature.inputs, instance, strict=True))
    record = {}
    for name, value in by_name(signature, instance).items():
        spec = input_spec(signature, name)
        is_cell = spec.is_column and not spec.datatype.is_json
        if is_cell and type(value) is list and len(value) == 1 and type(value[0]) is not list:
            (value,) = value
        if value is not None or not _may_be_left_out(signature, name):  # null asks for the default
            record[name] = [value] if is_cell and spec.dims and type(value) is not list else value
    return record


def is_record(signature: Signature, value: object) -> bool:
    """Whether it is an object of inputs by name, as opposed to one input's value."""
    if type(value) is not dict:
        return False
    if signature.main_input in signature.json_inputs:
        return not is_bare_object(value, signature.main_input, signature.inputs)
    return not is_b64(value) or "b64" in signature.inputs


def read_columns(signature: Signature, columns: Mapping[str, Any], decoder: Decoder) -> dict[str, Array]:
    arrays = {}
    for name, values in columns.items():
        if values is None and _may_be_left_out(signature, name):
            continue
        try:
            arrays[name] = read_tensor(values, input_spec(signature, name).datatype, decoder)
        except ValueError as error:
            raise InvalidArgument(f"Input {name!r} {error}.") from None
    decoder.check_string_count(sum(array.size for array in arrays.values() if array.dtype.hasobject))
    return arrays


def read_instances(signature: Signature, instances: Any, decoder: Decoder) -> dict[str, Array]:
    """Whole inputs, in the model's own layout."""
    if not isinstance(instances, list) or not instances:
        raise InvalidArgument(f"'instances' is {brief(instances)}, but must be a list of one or more rows.")
    _check_one_form(signature, instances)
    if _are_one_input(signature, instances):
        columns = by_name(signature, instances)
    else:
        check_quick(decoder, len(instances) * len(signature.inputs) * CELL_COST_BYTES)
        instances, columns = [record_of(signature, each) for each in instances], {}
        for record in instances:
            for name, value in record.items():
                columns.setdefault(name, []).append(value)
    arrays = {}
    for name, rows in read_columns(signature, columns, decoder).items():
        spec = signature.request_inputs[name]
        if signature.row_is_a_call and spec.fits_row(rows.shape):
            arrays[name] = rows  # the instances are the first axis of one call's tensor
            continue
        if spec.is_column and rows.shape[1:] in ((), (1,)):
            rows = rows.reshape(len(rows), *spec.row_shape({}))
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


def _may_be_left_out(signature: Signature, name: str) -> bool:
    return name in signature.defaults or name in signature.shared_inputs  # `complete` checks a shared one


def _is_plain_row(signature: Signature, instance: object) -> bool:
    """Whether it lists a value for each input, as opposed to being the main input's value."""
    if type(instance) is not list or len(signature.inputs) == 1:
        return False
    if signature.main_input is None:
        return True
    spec = signature.inputs[signature.main_input]
    return spec.is_column and not spec.datatype.is_json and len(instance) > 1


def _are_one_input(signature: Signature, instances: list[Any]) -> bool:
    """Then they can be read at once, which is much quicker than a row at a time."""
    main, first = signature.main_input, instances[0]
    if main is None or main in signature.json_inputs:  # any object may be a record, or a bare value
        return False
    asks_for_default = main in signature.defaults and (None in instances or [None] in instances)
    return not (asks_for_default or is_record(signature, first) or _is_plain_row(signature, first))


def _check_one_form(signature: Signature, instances: list[Any]) -> None:
    if is_record(signature, instances[0]) and signature.main_input not in signature.json_inputs:
        for at, instance in enumerate(instances):
            if type(instance) is not dict and not (
                instance is None and signature.main_input in signature.defaults
            ):
                raise InvalidArgument(f"instances[{at}] is {brief(instance)}, but instances[0] is an object.")


def _fill_in(signature: Signature, name: str, given: Array, instances: list[dict[str, Any]]) -> Array:
    """Gives an input's default to the instances that left it out."""
    default = signature.defaults.get(name)
    is_given = [name in each for each in instances]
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
