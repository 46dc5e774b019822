"""A request whose rows differ in shape. It holds an ordinary request for each shape.

Callers read a request as whole tensors first, and come here only if that is refused, so that
requests of one shape pay nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import complete, convert_inputs, requests_like
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.shape_groups import Group, RowSpec, positions_by_shape, rows_in, stack_group


class MixedRequest(Request, frozen=True, gc=False, eq=False):
    """It has no inputs of its own, and only the `rows` and `nbytes` of its layout are about all of it."""

    parts: Sequence[Request] = ()
    positions: Sequence[list[int]] = ()  # of each part's rows


def row_specs(signature: Signature) -> dict[str, RowSpec]:
    return {
        name: RowSpec(spec.datatype, spec.dims, spec.batch_axis)
        for name, spec in signature.request_inputs.items()
    }


def make_mixed_request(
    signature: Signature, inputs: object, parameters: Mapping[str, object] | None
) -> MixedRequest | None:
    """From lists of rows. None unless those differ in shape, and the model lets them."""
    if not signature.input_dims or not isinstance(inputs, Mapping):
        return None
    specs = row_specs(signature)
    rows = rows_in(inputs, specs, signature.defaults)
    if len(alike := positions_by_shape(rows, specs)) < 2:
        return None
    return from_groups(
        signature,
        [stack_group(rows, positions, specs) for positions in alike],
        lambda values, layout: Request(values, *complete(signature, values, layout, parameters)),
    )


def from_groups(
    signature: Signature, groups: Sequence[Group], make: Callable[[dict[str, Values], Layout], Request]
) -> MixedRequest:
    converted = []
    for positions, arrays in groups:
        try:
            converted.append(convert_inputs(signature, arrays))
        except InvalidArgument as error:
            raise InvalidArgument(f"Row {positions[0]}: {error}") from None
    return from_parts(signature, [group.positions for group in groups], converted, make)


def from_parts(
    signature: Signature,
    positions: Sequence[list[int]],
    converted: Sequence[tuple[dict[str, Values], Layout]],
    make: Callable[[dict[str, Values], Layout], Request],
) -> MixedRequest:
    """`make` completes the first part. The others share its parameters, which are checked only once."""
    first = make(*converted[0])
    if signature.shared_inputs:  # these become parameters, and each group may have its own
        parts = [first, *(make(*each) for each in converted[1:])]
    else:
        parts = [first, *requests_like(signature, first, converted[1:])]
    layout = replace(
        first.layout,
        rows=sum(part.layout.rows for part in parts),
        nbytes=sum(part.layout.nbytes for part in parts),
    )
    fields: dict[str, Any] = asdict(first) | {"inputs": {}, "layout": layout}
    return MixedRequest(**fields, parts=parts, positions=positions)
