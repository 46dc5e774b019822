"""Converts many records at once, which is far quicker than one by one, even if a few of them are bad."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.shape_groups import Group

Record = TypeVar("Record")

_SPLIT_WAYS = 16


def convert_in_groups(
    records: Sequence[Record],
    convert: Callable[[list[Record]], dict[str, Array]],
    gaps: Callable[[Record], Hashable],
    on_error: Callable[[int, InvalidArgument], None],
) -> Iterator[Group]:
    """Records that won't convert together are sorted by the inputs that they leave out, and then split.

    `gaps` says which inputs a record leaves out. `on_error` is given the position of each record
    that fails alone.
    """
    untried = [list(range(len(records)))]
    while untried:
        positions = untried.pop()
        try:
            yield Group(positions, convert([records[at] for at in positions]))
        except InvalidArgument as error:
            if len(positions) == 1:
                on_error(positions[0], error)
                continue
            by_gaps: dict[Hashable, list[int]] = {}
            for at in positions:
                by_gaps.setdefault(gaps(records[at]), []).append(at)
            step = -(-len(positions) // _SPLIT_WAYS)
            pieces = [positions[at : at + step] for at in range(0, len(positions), step)]
            untried += reversed(by_gaps.values() if len(by_gaps) > 1 else pieces)
