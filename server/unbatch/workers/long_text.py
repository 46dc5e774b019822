"""Keeps a very long text as UTF-8 while it passes through the HTTP process.

Pickling or unpickling a str converts it in one step, which holds the interpreter lock. Bytes are
only copied, and NumPy does that unlocked.
"""

from typing import Any

from unbatch_client.wire.datatypes import Array

LONG_TEXT_CHARS = 2**22  # beyond what a reply may hold and still be encoded on the event loop


class _PackedText:
    """Pickled once, it stays packed. Pickled onwards, it arrives as a str."""

    def __init__(self, utf8: bytes, has_travelled: bool) -> None:
        self.utf8 = utf8
        self._has_travelled = has_travelled

    def __len__(self) -> int:
        return len(self.utf8)

    def __reduce__(self) -> tuple[Any, ...]:
        return (str, (self.utf8, "utf-8")) if self._has_travelled else (_PackedText, (self.utf8, True))


def pack_long_texts(array: Array) -> None:
    """In place, before the array is sent to the HTTP process."""
    if array.dtype.hasobject and array.flags.writeable:  # a default is read-only
        for at, item in enumerate(array.flat):
            if isinstance(item, str) and len(item) > LONG_TEXT_CHARS:
                array.flat[at] = _PackedText(item.encode(), has_travelled=False)


def unpacked_copy(array: Array) -> Array:
    """For an output that is used in the process that received it."""
    array = array.copy()
    if array.dtype.hasobject:
        for at, item in enumerate(array.flat):
            if type(item) is _PackedText:
                array.flat[at] = item.utf8.decode()
    return array
