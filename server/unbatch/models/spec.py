"""Tensor specs such as "float32[2,batch,seq]"."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from unbatch_client.wire.datatypes import DATATYPES, Datatype

_SPEC = re.compile(r"\s*(\w+)\s*(?:\[(.*)\])?\s*")
Size = TypeVar("Size")


@dataclass(frozen=True)
class TensorSpec:
    datatype: Datatype
    dims: tuple[int | str, ...]  # of one row
    batch_axis: int = 0

    @classmethod
    def parse(cls, text: str) -> "TensorSpec":
        match = _SPEC.fullmatch(text) if isinstance(text, str) else None
        if not match:
            raise ValueError(f'{text!r} is not a spec. Write one like "float32[3,height,width]".')
        if match[1] not in DATATYPES:
            raise ValueError(f"{text!r} has an unknown type. Use one of {', '.join(DATATYPES)}.")
        words = [word.strip() for word in match[2].split(",")] if match[2] else []
        for word in words:
            if not (word.isdecimal() or word.isidentifier()):
                raise ValueError(f"{text!r} has the dimension {word!r}. Give a size, or a name if it varies.")
        if words.count("batch") > 1:
            raise ValueError(f"{text!r} has more than one batch axis.")
        dims = tuple(int(word) if word.isdecimal() else word for word in words if word != "batch")
        return cls(DATATYPES[match[1]], dims, words.index("batch") if "batch" in words else 0)

    def __str__(self) -> str:
        dims = self.with_batch("batch", self.dims) if self.batch_axis else self.dims
        return f"{self.datatype.name}[{','.join(map(str, dims))}]" if dims else self.datatype.name

    @property
    def dim_names(self) -> list[str]:
        return [dim for dim in self.dims if isinstance(dim, str)]

    @cached_property
    def _is_plain(self) -> bool:
        return not self.batch_axis and not self.dim_names

    def with_batch(self, rows: Size, row_shape: tuple[Size, ...]) -> tuple[Size, ...]:
        return (*row_shape[: self.batch_axis], rows, *row_shape[self.batch_axis :])

    def row_shape(self, sizes: Mapping[str, int], unknown: int = -1) -> tuple[int, ...]:
        return tuple([sizes.get(dim, unknown) if isinstance(dim, str) else dim for dim in self.dims])

    def shape(self, rows: int, sizes: Mapping[str, int], unknown: int = -1) -> tuple[int, ...]:
        if self._is_plain:
            return (rows, *self.dims)  # type: ignore[arg-type]
        return self.with_batch(rows, self.row_shape(sizes, unknown))

    def fits_row(self, row_shape: Sequence[int]) -> bool:
        """Whether the rank and the fixed sizes match."""
        return len(row_shape) == len(self.dims) and all(
            isinstance(dim, str) or dim == size for dim, size in zip(self.dims, row_shape, strict=True)
        )
