"""The quick way from parsed bodies to requests' inputs, for values that fit the model as they are.

Requests of the same shapes share one plan, and their numbers go straight to bytes. If anything
doesn't fit, this raises without saying why: the general way then converts it, or explains.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import starmap
from typing import Any

import msgspec

from unbatch.models.request import Layout, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import Shape, fit_columns, layout_of
from unbatch_client.wire.datatypes import Datatype
from unbatch_client.wire.json_rows import JsonText
from unbatch_client.wire.values import number_packer

_STRING_TYPES = {"str": str, "bytes": bytes, "json": JsonText}


class NotExact(Exception):
    """The request needs the general way."""


class Packing(msgspec.Struct, frozen=True, eq=False):
    """How to pack a request whose inputs have certain shapes."""

    layout: Layout
    packers: dict[str, Callable[..., Values]]  # by input. Each takes the values in row-major order.
    nbytes: dict[str, int]  # of each numeric input
    shapes: dict[str, Shape]  # as the model declares them


class Packings:
    def __init__(self, signature: Signature, max_strings: int) -> None:
        self._signature = signature
        self._max_strings = max_strings
        self.of = lru_cache(maxsize=1024)(self._plan)

    def of_each(self, has_rows: bool, shapes: Mapping[str, Sequence[Shape]]) -> list[Packing]:
        """Each request's packing. `shapes` has a list for each input, with an item for every request."""
        names, columns = tuple(shapes), list(shapes.values())
        firsts = [column[0] for column in columns if column.count(column[0]) == len(column)]
        if len(firsts) == len(columns):
            return [self.of(has_rows, names, *firsts)] * len(columns[0])
        return list(map(partial(self.of, has_rows, names), *columns))

    def _plan(self, has_rows: bool, names: tuple[str, ...], *given: Shape) -> Packing:
        """The packing of a request whose inputs have these names and shapes."""
        shapes = fit_columns(self._signature, dict(zip(names, given, strict=True)), has_rows)
        packers: dict[str, Callable[..., Values]] = {}
        nbytes, strings = {}, 0
        for name, shape in shapes.items():
            datatype = self._signature.inputs[name].datatype
            if datatype.is_string and min(shape, default=1) > 0:
                strings += math.prod(shape)
                packers[name] = partial(_pack_strings, _STRING_TYPES[datatype.name], math.prod(shape))
            elif packer := number_packer(datatype, shape):
                packers[name], nbytes[name] = packer.pack, packer.size
        if len(packers) < len(names) or strings > self._max_strings:
            raise NotExact
        return Packing(layout_of(self._signature, *shapes.items()), packers, nbytes, shapes)


def pack_each(packings: Sequence[Packing], name: str, flats: Sequence[Sequence[Any]]) -> list[Values]:
    """One input's values in each request, from those values in row-major order."""
    if packings.count(packings[0]) == len(packings):
        return list(starmap(packings[0].packers[name], flats))
    return [packing.packers[name](*flat) for packing, flat in zip(packings, flats, strict=True)]


def value_type(datatype: Datatype) -> type:
    """What a parser must find each of an input's values to be, for its packer to take them."""
    return str if datatype.is_string else float if datatype.is_float else int


def _pack_strings(kind: type, count: int, *strings: Any) -> tuple[Any, ...]:
    if kind is str:
        "".join(strings)  # the quickest way to raise unless all are text
    if len(strings) != count or (kind is not str and set(map(type, strings)) != {kind}):
        raise NotExact
    return strings
