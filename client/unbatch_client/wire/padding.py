"""The rules for giving rows of different sizes as one tensor, which the server and the SDK share."""

from collections.abc import Collection, Sequence

from unbatch_client.errors import TooLarge
from unbatch_client.wire.datatypes import Array, Datatype

# Padding may take this many bytes, or this multiple of the answer's size, whichever is more.
_FREE_PADDING_BYTES = 2**26
_MAX_PADDING_RATIO = 3
_PAD_VALUES = {"str": "", "bytes": b""}


def pad_value(datatype: Datatype) -> object:
    return _PAD_VALUES.get(datatype.name, 0)


def check_padded_size(name: str, answer_bytes: int, padded_bytes: int) -> None:
    """Raises if one long row among many short ones would make the reply far larger than the answer."""
    padding_bytes = padded_bytes - answer_bytes
    if padding_bytes > max(_FREE_PADDING_BYTES, _MAX_PADDING_RATIO * answer_bytes):
        raise TooLarge(
            f"The rows of output {name!r} are so unequal that padding would take {padding_bytes} "
            f"bytes. The limit is {_FREE_PADDING_BYTES}, or {_MAX_PADDING_RATIO} times the answer. "
            "Split the request, or send 'instances' to :predict, which needs no padding."
        )


def lengths_from_inputs(
    shapes: Array, dims: Sequence[int | str], input_dims: Collection[str]
) -> Array | None:
    """An output's NAME_lengths, if its rows differ because the inputs' did. `shapes` is [rows, rank].

    It has a column for each named dimension of the output, unless there is only one.
    """
    inherited = shapes[:, [at for at, dim in enumerate(dims) if dim in input_dims]]
    if (inherited == inherited[:1]).all():
        return None
    named = [at for at, dim in enumerate(dims) if isinstance(dim, str)]
    return shapes[:, named if len(named) > 1 else named[0]]
