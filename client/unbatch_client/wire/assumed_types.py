"""A header with which a client says what it took a model's input types to be.

A client that rounds values to those types may be out of date, since a reload can change them.
Unbatch would convert the rounded values and say nothing. With this header it refuses them instead.
"""

import zlib
from collections.abc import Mapping

from unbatch_client.wire.datatypes import Datatype

ASSUMED_TYPES_HEADER = "Assumed-Input-Types"


def types_digest(input_types: Mapping[str, Datatype]) -> str:
    """The header's value."""
    text = ",".join(sorted(f"{name}:{datatype.name}" for name, datatype in input_types.items()))
    return f"{zlib.crc32(text.encode()):08x}"
