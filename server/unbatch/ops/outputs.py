"""Splitting and rejoining what a batched function returns: an array, or a tuple, list or dict of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from unbatch.core.rows import BatchIndex, gather, scatter
from unbatch.ops.errors import FailedPrecondition
from unbatch_client.errors import brief


def split_outputs(outputs: Any, index: BatchIndex, batch_rows: int) -> list[Any]:
    """Each caller's outputs, in the same structure, as views."""
    if isinstance(outputs, Mapping | tuple | list):
        pieces = [split_outputs(outputs[key], index, batch_rows) for key in _keys(outputs)]
        return [_rebuild(outputs, [piece[caller] for piece in pieces]) for caller in range(len(index))]
    if not hasattr(outputs, "shape"):
        raise FailedPrecondition(
            f"The function must return an array, or a tuple, list or dict of arrays, not {brief(outputs)}."
        )
    if outputs.shape[:1] != (batch_rows,):
        raise FailedPrecondition(
            f"The function was given {batch_rows} rows and must return as many, "
            f"but an output has shape {list(outputs.shape)}."
        )
    return list(scatter(outputs, index).values())


def join_outputs(parts: Sequence[Any]) -> Any:
    """The outputs of a request that was split between batches."""
    try:
        return _join(parts)
    except (LookupError, TypeError, ValueError) as error:
        raise FailedPrecondition(
            f"The request was split between batches, and their outputs cannot be joined: {error}"
        ) from error


def _join(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], Mapping | tuple | list):
        return _rebuild(parts[0], [_join([part[key] for part in parts]) for key in _keys(parts[0])])
    return gather(parts)


def _keys(container: Any) -> Any:
    return container.keys() if isinstance(container, Mapping) else range(len(container))


def _rebuild(container: Any, values: list[Any]) -> Any:
    if isinstance(container, Mapping):
        return dict(zip(container, values, strict=True))
    is_named_tuple = hasattr(container, "_make")
    return container._make(values) if is_named_tuple else type(container)(values)
