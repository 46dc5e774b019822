"""Gathering callers' rows into a batch, and splitting a batch back. NumPy and CuPy arrays both work.

Nothing here validates: the server checks a request before queueing it, and the public ops check
their arguments.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

Tensor: TypeAlias = Any  # a NumPy or CuPy array. A list with an item for each row can be scattered too.
BatchIndex: TypeAlias = list[tuple[int, int, int]]  # [id, start, end] for each caller


def index_rows(ids: Iterable[int], row_counts: Iterable[int]) -> BatchIndex:
    """The index of a batch that holds these callers' rows end to end."""
    end = 0
    return [(id, end, end := end + rows) for id, rows in zip(ids, row_counts, strict=True)]


def allowed_size(rows: int, allowed_batch_sizes: Sequence[int]) -> int:
    """The smallest allowed size that holds `rows`, or `rows` if there is none."""
    at = bisect_left(allowed_batch_sizes, rows)
    return allowed_batch_sizes[at] if at < len(allowed_batch_sizes) else rows


def take_rows(tensor: Tensor, start: int, end: int, axis: int = 0) -> Tensor:
    return tensor[(slice(None),) * axis + (slice(start, end),)]


def filler(first: Tensor, filler_rows: int, axis: int = 0) -> list[Tensor]:
    """Pieces that fill a batch up to an allowed size: its first row, repeated."""
    return [take_rows(first, 0, 1, axis)] * filler_rows if filler_rows else []


def gather(pieces: Sequence[Tensor], axis: int = 0, out: Tensor = None) -> Tensor:
    # NumPy hands the call to CuPy when the pieces are CuPy's.
    return np.concatenate(pieces, axis=axis, out=out)


def gather_padded(pieces: Sequence[Tensor], pad_value: object, axis: int, out: Tensor) -> Tensor:
    """Gathers pieces that may be shorter than `out` along the other axes."""
    # `out` may be a reused buffer, and padding must never show what it held before.
    out.fill(pad_value)
    start = 0
    for piece in pieces:
        end = start + piece.shape[axis]
        trim(take_rows(out, start, end, axis), piece.shape)[...] = piece
        start = end
    return out


def trim(tensor: Tensor, shape: Iterable[int | None]) -> Tensor:
    return tensor[tuple(map(slice, shape))]


def scatter(batch: Tensor, index: BatchIndex, axis: int = 0) -> dict[int, Tensor]:
    """Each caller's rows under its id, as views. Rows past the index are filler, and are dropped."""
    if axis == 0:
        return {id: batch[start:end] for id, start, end in index}
    return {id: take_rows(batch, start, end, axis) for id, start, end in index}


def split_lengths(tensor: Tensor, lengths: Sequence[int], axis: int = 0) -> list[Tensor]:
    return list(scatter(tensor, index_rows(range(len(lengths)), lengths), axis).values())


def stack_along(tensors: Sequence[Tensor], axis: int) -> Tensor:
    """Joins tensors along a new axis, which must not be negative. One tensor gives a view."""
    pieces = [tensor[(slice(None),) * axis + (None, ...)] for tensor in tensors]
    return pieces[0] if len(pieces) == 1 else gather(pieces, axis)


def unstack_along(tensor: Tensor, axis: int) -> list[Tensor]:
    """The slices along an axis, which must not be negative, as views."""
    # The ellipsis keeps a slice of a vector an array, and so a view.
    return [tensor[(slice(None),) * axis + (at, ...)] for at in range(tensor.shape[axis])]
