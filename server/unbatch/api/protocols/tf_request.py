"""Makes a request of a predict body's rows or columns, whose rows may differ in shape."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from unbatch.api.protocols.codec import check_quick
from unbatch.api.protocols.tf_instances import by_name, read_columns, read_instances
from unbatch.api.protocols.tf_values import read_tensor
from unbatch.models.mixed_request import from_groups, row_specs
from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import convert_inputs, input_spec
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.json_rows import with_json_examples
from unbatch_client.wire.shape_groups import Group, Row, positions_by_shape, rows_in, stack_group

# Each takes about as long to read as this much JSON.
_ROW_COST_BYTES = 64
_SHAPE_COST_BYTES = 1024


def read_request(
    signature: Signature,
    message: Mapping[str, Any],
    decoder: Decoder,
    make: Callable[[dict[str, Values], Layout], Request],
) -> Request:
    """`message` has either "instances" or "inputs". `make` adds everything but the inputs."""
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
        columns = by_name(signature, message["inputs"])
        longest = max((len(column) for column in columns.values() if isinstance(column, list)), default=0)
        check_quick(decoder, longest * _ROW_COST_BYTES)
        rows = rows_in(columns, specs, signature.defaults)
    elif isinstance(instances := message["instances"], list):
        check_quick(decoder, len(instances) * _ROW_COST_BYTES)
        rows = [_given_values(signature, instance) for instance in instances]
    else:
        return []
    if len(alike := positions_by_shape(rows, specs)) < 2:
        return []
    check_quick(decoder, len(alike) * _SHAPE_COST_BYTES)
    read = partial(read_tensor, decoder=decoder)
    groups = [stack_group(rows, positions, specs, read) for positions in alike]
    arrays = [array for group in groups for array in group.arrays.values()]
    decoder.check_string_count(sum(array.size for array in arrays if array.dtype.hasobject))
    return [  # instances that give no input still need one, to say how many they are
        Group(positions, given or read_instances(signature, [{}] * len(positions), decoder))
        for positions, given in groups
    ]


def _given_values(signature: Signature, instance: object) -> Row:
    named = by_name(signature, instance)
    for name in named:
        input_spec(signature, name)  # raises if there is no such input
    return {
        name: value for name, value in named.items() if value is not None or name not in signature.defaults
    }
