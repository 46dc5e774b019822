"""A batch's numbers as JSON text. They are written in one call, and the text is then cut into rows."""

from itertools import chain, zip_longest

import numpy as np
import orjson

from unbatch_client.wire.datatypes import Array

# The only float32 whose shortest form gives its neighbour when it is read as a double first, as most do.
_TWICE_ROUNDED, _ONCE_ROUNDED = b"7.038531e-26", b"7.0385307e-26"


def numbers_text(array: Array, non_finite: bytes = b"%b") -> bytes:
    """Nested lists, with each float in the shortest form that keeps its value.

    `non_finite` is how NaN, Infinity and -Infinity are written: bare, or in quotes.
    """
    if array.dtype.kind == "V":  # bfloat16, which orjson doesn't know
        array = array.astype(np.float32)
    if not array.size:
        return orjson.dumps(array.tolist())
    text = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" in text:  # it wrote null for each non-finite value
        odd = array[~np.isfinite(array)].tolist()
        words = (non_finite % (b"Infinity" if v > 0 else b"-Infinity" if v < 0 else b"NaN") for v in odd)
        text = b"".join(chain.from_iterable(zip_longest(text.split(b"null"), words, fillvalue=b"")))
    if array.itemsize == 4 and b"e" in text:
        text = text.replace(_TWICE_ROUNDED, _ONCE_ROUNDED)
    return text if array.ndim else text[1:-1]


def row_texts(array: Array) -> list[bytes]:
    """The JSON of each item along the first axis."""
    if not array.size:
        return [numbers_text(row) for row in array]
    closing, opening = b"]" * (array.ndim - 1), b"[" * (array.ndim - 1)
    text = numbers_text(array)[1:-1].replace(closing + b"," + opening, closing + b"\n" + opening)
    return text.split(b"\n")
