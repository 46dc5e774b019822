"""Stack and Unstack, which TensorFlow also calls Pack and Unpack."""

from collections.abc import Iterable

from unbatch.core.rows import Tensor, stack_along, unstack_along
from unbatch.ops.arguments import Layout, as_integer, as_tensor, require_alike
from unbatch_client.errors import InvalidArgument


def stack(values: Iterable[Tensor], axis: int = 0) -> Tensor:
    """Joins tensors of one shape and dtype along a new axis. A single tensor gives a view."""
    tensors = [as_tensor(f"Value {at}", value) for at, value in enumerate(values)]
    if not tensors:
        raise InvalidArgument("There is nothing to stack. Pass at least one value.")
    require_alike("The values to stack", [Layout.of(tensor) for tensor in tensors])
    return stack_along(tensors, _axis_from_front(axis, rank=tensors[0].ndim + 1))


def unstack(value: Tensor, num: int | None = None, axis: int = 0) -> list[Tensor]:
    """The slices of `value` along `axis`, as views. `num`, if given, must be how many there are."""
    tensor = as_tensor("value", value)
    if tensor.ndim == 0:
        raise InvalidArgument("value is a scalar, which has no axis to unstack.")
    axis = _axis_from_front(axis, rank=tensor.ndim)
    if num is not None and as_integer("num", num) != tensor.shape[axis]:
        raise InvalidArgument(f"num is {num}, but axis {axis} of value has size {tensor.shape[axis]}.")
    return unstack_along(tensor, axis)


def _axis_from_front(axis: int, rank: int) -> int:
    axis = as_integer("axis", axis)
    if not -rank <= axis < rank:
        raise InvalidArgument(f"axis must be from {-rank} to {rank - 1}, not {axis}.")
    return axis % rank
