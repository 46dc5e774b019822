"""Makes a request of a predict body's rows or columns, whose rows may differ in shape."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from unbatch.api.protocols.codec import check_quick
from unbatch.api.protocols.tf_instances import (
    by_name,
    is_record,
    read_columns,
    read_instances,
    record_of,
)
from unbatch.api.protocols.tf_values import read_tensor
from unbatch.models.mixed_request import from_groups, row_specs
from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.models.validation import convert_inputs
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.json_rows import with_json_examples
from unbatch_client.wire.shape_groups import Group, Row, positions_by_shape, rows_in, stack_group

# Each takes about as long to read as this much JSON.
ROW_COST_BYTES = 64
SHAPE_COST_BYTES = 1024


def read_request(
    signature: Signature,
    message: Mapping[str, Any],
    decoder: Decoder,
    make: Callable[[dict[str, Values], Layout], Request],
) -> Request:
    """`message` has either "instances" or "inputs". `make` adds everything but the inputs."""
    message = _as_rows(signature, message, decoder)
    try:
        if "instances" in message:
            arrays = read_instances(signature, message["instances"], decoder)
        else:
            named = by_name(signature, message["inputs"])
            columns = with_json_examples(named, signature.json_inputs, signature.row_ranks)
            arrays = read_columns(signature, columns, decoder)
    except InvalidArgument:
        if groups := _read_groups(signature, message, decoder):
            return from_groups(signature, groups, make)
        raise
    return make(*convert_inputs(signature, arrays))


def _read_groups(signature: Signature, message: Mapping[str, Any], decoder: Decoder) -> list[Group]:
    """The rows of each shape. There are no groups unless shapes differ, and the model lets them."""
    if not signature.input_dims:
        return []
    specs = row_specs(signature)
    if "inputs" in message:
        instances = _rows_in(signature, by_name(signature, message["inputs"]), decoder)
    elif not isinstance(instances := message["instances"], list):
        return []
    check_quick(decoder, len(instances) * ROW_COST_BYTES)
    rows = [record_of(signature, instance) for instance in instances]
    if len(alike := positions_by_shape(rows, specs)) < 2:
        return []
    check_quick(decoder, len(alike) * SHAPE_COST_BYTES)
    read = partial(read_tensor, decoder=decoder)
    groups = [stack_group(rows, positions, specs, read) for positions in alike]
    arrays = [array for group in groups for array in group.arrays.values()]
    decoder.check_string_count(sum(array.size for array in arrays if array.dtype.hasobject))
    return [  # instances that give no input still need one, to say how many they are
        Group(positions, given or read_instances(signature, [{}] * len(positions), decoder))
        for positions, given in groups
    ]


def _as_rows(signature: Signature, message: Mapping[str, Any], decoder: Decoder) -> Mapping[str, Any]:
    """Turns "inputs" into "instances" if it is a list of records, or has rows that ask for a default."""
    inputs: Any = message.get("inputs")
    if (
        type(inputs) is list
        and inputs
        and signature.main_input not in signature.json_inputs
        and is_record(signature, inputs[0])
    ):
        return {"instances": inputs}
    if "inputs" in message and signature.defaults:
        columns = by_name(signature, inputs)
        if any(_has_null_rows(signature.inputs[name], columns.get(name)) for name in signature.defaults):
            return {"instances": rows} if (rows := _rows_in(signature, columns, decoder)) else message
    return message


def _has_null_rows(spec: TensorSpec, column: object) -> bool:
    if type(column) is not list or spec.batch_axis:
        return False
    if spec.is_column:
        return None in column or [None] in column
    # Among numbers, null is a NaN in one example.
    return None in column and list in map(type, column)


def _rows_in(signature: Signature, columns: Mapping[str, Any], decoder: Decoder) -> list[Row]:
    longest = max((len(column) for column in columns.values() if isinstance(column, list)), default=0)
    check_quick(decoder, longest * ROW_COST_BYTES)
    return rows_in(columns, row_specs(signature), signature.defaults)
