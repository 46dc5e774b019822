"""A model's input or output, as declared by a spec such as "float32[2,batch,seq]"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from unbatch_client.wire.datatypes import Datatype
from unbatch_client.wire.spec import BATCH, read_spec, write_spec

Size = TypeVar("Size")


@dataclass(frozen=True)
class TensorSpec:
    datatype: Datatype
    dims: tuple[int | str, ...]  # of one row
    batch_axis: int = 0
    schema: str = field(default="", compare=False)  # the JSON Schema of a `json` spec given as a type

    @classmethod
    def parse(cls, text: str) -> "TensorSpec":
        datatype, dims = read_spec(text)
        return cls(datatype, tuple(dim for dim in dims if dim != BATCH), dims.index(BATCH))

    def __str__(self) -> str:
        return write_spec(self.datatype, self.with_batch(BATCH, self.dims) if self.batch_axis else self.dims)

    @property
    def dim_names(self) -> list[str]:
        return [dim for dim in self.dims if isinstance(dim, str)]

    @cached_property
    def is_column(self) -> bool:
        """Whether a row is one value, as in a table's column."""
        return self.dims in ((), (1,))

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
