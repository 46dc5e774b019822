"""The quick way from nested lists to requests' inputs, for predict bodies and tables.

Like `packing`, it raises without saying why unless the values fit the model as they are.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import msgspec

from unbatch.api.protocols.codec import check_quick
from unbatch.api.protocols.packing import NotExact, Packings, pack_each
from unbatch.api.protocols.parsed import by_request
from unbatch.api.protocols.tf_request import ROW_COST_BYTES, SHAPE_COST_BYTES
from unbatch.api.protocols.tf_values import flatten
from unbatch.models.mixed_request import from_parts
from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import Shape
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.json_rows import JsonText

NestedColumns: TypeAlias = Sequence[tuple[str, Sequence[Any]]]  # each input's name, and each request's values

_SEQUENCES = {list, tuple}
_encode_json = msgspec.json.Encoder().encode  # exact here, as a strict parser gave us no NaN


def cell_defaults(signature: Signature) -> dict[str, Any]:
    """The default of each optional input that has one value in a row."""
    return {
        name: each.item() for name, each in signature.defaults.items() if signature.inputs[name].is_column
    }


class ColumnPacker:
    def __init__(self, signature: Signature, packings: Packings) -> None:
        self._signature = signature
        self._packings = packings
        self._cell_defaults = cell_defaults(signature)

    def pack(self, columns: NestedColumns, in_rows: bool) -> tuple[dict[str, list[Values]], list[Layout]]:
        """Each input's values, and the layouts, by request. A ValueError means that rows differ in length."""
        shapes, flats = {}, {}
        for name, column in columns:
            if in_rows and (default := self._cell_defaults.get(name)) is not None:
                column = [[default if cell is None else cell for cell in own] for own in column]
            if name in self._signature.json_inputs:
                column = [list(map(JsonText, map(_encode_json, own))) for own in column]
            shapes[name], flats[name] = _flatten_each(column)
        packings = self._packings.of_each(in_rows, shapes)
        layouts = [packing.layout for packing in packings if not packing.layout.is_single]
        if len(layouts) < len(packings):
            raise NotExact  # an empty list hid an axis
        return {name: pack_each(packings, name, column) for name, column in flats.items()}, layouts

    def pack_mixed(
        self, columns: NestedColumns, decoder: Decoder, make: Callable[[dict[str, Values], Layout], Request]
    ) -> Request:
        """One request whose rows differ in length. The rows of each length are packed as a request."""
        signature, rows = self._signature, {name: own for name, (own,) in columns}
        row_count = len(next(iter(rows.values())))
        check_quick(decoder, row_count * ROW_COST_BYTES)
        lengths = [map(len, own) for name, own in rows.items() if signature.inputs[name].dim_names]
        alike = defaultdict(list)
        for at, key in enumerate(zip(*lengths, strict=True)):
            alike[key].append(at)
        check_quick(decoder, len(alike) * SHAPE_COST_BYTES)
        groups = [alike[key] for key in sorted(alike)]  # so that neighbours need little padding
        inputs, layouts = self.pack(
            [(name, [[own[at] for at in group] for group in groups]) for name, own in rows.items()], True
        )
        decoder.check_string_count(sum(len(own) for name in signature.string_inputs for own in inputs[name]))
        parts = list(zip(by_request(inputs, len(groups)), layouts, strict=True))
        return from_parts(signature, groups, parts, make)


def _flatten_each(column: Sequence[Any]) -> tuple[Sequence[Shape], Sequence[Sequence[Any]]]:
    """`flatten` for each request. Requests of one row and one shape need only their brackets taken off."""
    shape: Shape = ()
    flats = column
    while set(map(type, flats)) <= _SEQUENCES and len(set(map(len, flats))) == 1:
        shape += (len(flats[0]),)
        if not flats[0] or type(flats[0][0]) is not list:
            return [shape] * len(flats), flats
        if shape[-1] > 1:
            break
        flats = [own[0] for own in flats]
    shapes, flats = zip(*map(flatten, column), strict=True)
    return shapes, flats
