"""The grammar of tensor specs such as "float32[2,batch,seq]"."""

import re
from collections.abc import Sequence

from unbatch_client.wire.datatypes import DATATYPES, JSON, Datatype

BATCH = "batch"

_TYPES = DATATYPES | {JSON.name: JSON}
_SPEC = re.compile(r"\s*(\w+)\s*(?:\[(.*)\])?\s*")


def read_spec(text: str) -> tuple[Datatype, tuple[int | str, ...]]:
    """The datatype, and the dimensions with BATCH among them. It is first unless the spec places it."""
    match = _SPEC.fullmatch(text) if isinstance(text, str) else None
    if not match:
        raise ValueError(f'{text!r} is not a spec. Write one like "float32[3,height,width]".')
    if match[1] not in _TYPES:
        raise ValueError(f"{text!r} has an unknown type. Use one of {', '.join(_TYPES)}.")
    words = [word.strip() for word in match[2].split(",")] if match[2] else []
    if match[1] == JSON.name and set(words) - {BATCH}:
        raise ValueError(f"{text!r} has dimensions, but json is one value for each row. That may be a list.")
    for word in words:
        if not (word.isdecimal() or word.isidentifier()):
            raise ValueError(f"{text!r} has the dimension {word!r}. Give a size, or a name if it varies.")
    if words.count(BATCH) > 1:
        raise ValueError(f"{text!r} has more than one batch axis.")
    dims = tuple(int(word) if word.isdecimal() else word for word in words)
    return _TYPES[match[1]], dims if BATCH in dims else (BATCH, *dims)


def write_spec(datatype: Datatype, dims: Sequence[int | str]) -> str:
    return f"{datatype.name}[{','.join(map(str, dims))}]" if dims else datatype.name


def fits_dims(shape: Sequence[int], dims: Sequence[int | str]) -> bool:
    """Whether a shape has these dimensions. A named one may have any size."""
    return len(shape) == len(dims) and all(
        dim == size or isinstance(dim, str) for dim, size in zip(dims, shape, strict=True)
    )
