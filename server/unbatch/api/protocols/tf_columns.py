"""The quick way from nested lists to requests' inputs, for predict bodies and tables.

Like `packing`, it raises without saying why unless the values fit the model as they are.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import msgspec

from unbatch.api.protocols.codec import check_quick
from unbatch.api.protocols.packing import NotExact, Packings
from unbatch.api.protocols.tf_request import ROW_COST_BYTES, SHAPE_COST_BYTES
from unbatch.api.protocols.tf_values import flatten
from unbatch.models.mixed_request import from_parts
from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.json_rows import JsonText

NestedColumns: TypeAlias = Sequence[tuple[str, Sequence[Any]]]  # each input's name, and each request's values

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

    def pack(self, columns: NestedColumns, in_rows: bool) -> list[tuple[dict[str, Values], Layout]]:
        """Each request's inputs. It raises a ValueError if a request's rows differ in length."""
        shapes, flats = {}, {}
        for name, column in columns:
            if in_rows and (default := self._cell_defaults.get(name)) is not None:
                column = [[default if cell is None else cell for cell in own] for own in column]
            if name in self._signature.json_inputs:
                column = [list(map(JsonText, map(_encode_json, own))) for own in column]
            shapes[name], flats[name] = zip(*map(flatten, column), strict=True)
        packings = list(map(partial(self._packings.of, in_rows, tuple(shapes)), *shapes.values()))
        inputs: list[dict[str, Values]] = [{} for _ in packings]
        for name in flats:
            for packing, flat, own in zip(packings, flats[name], inputs, strict=True):
                own[name] = packing.packers[name](*flat)
        layouts = [packing.layout for packing in packings]
        if True in [layout.is_single for layout in layouts]:
            raise NotExact  # an empty list hid an axis
        return list(zip(inputs, layouts, strict=True))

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
        parts = self.pack(
            [(name, [[own[at] for at in group] for group in groups]) for name, own in rows.items()], True
        )
        strings = (inputs[name] for inputs, _ in parts for name in signature.string_inputs)
        decoder.check_string_count(sum(map(len, strings)))
        return from_parts(signature, groups, parts, make)
