"""Reads a multipart/form-data body into its named parts."""

from collections import defaultdict
from collections.abc import Iterator

from multipart import MultipartError, MultipartSegment, PushMultipartParser

from unbatch.api.protocols.codec import check_quick
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.codec import Buffer, Decoder

_CHUNK_BYTES = 2**22
# In bytes of JSON that could be read in the same time. A part's contents cost next to nothing.
_PART_COST_BYTES, _HEADER_BYTE_COST = 512, 8
_ANY_BYTES = "latin-1"  # a file's name needn't be UTF-8


def read_form(body: Buffer, boundary: str, decoder: Decoder) -> dict[str, list[bytes]]:
    """The contents of the parts under each name, in order."""
    if not boundary:
        raise InvalidArgument(
            "Content-Type is multipart/form-data, but has no boundary. Let the client write that header."
        )
    parts: defaultdict[str, list[bytes]] = defaultdict(list)
    count = cost_bytes = 0
    for event in _events(body, boundary):
        if isinstance(event, MultipartSegment):
            count += 1
            decoder.check_string_count(count)
            header_bytes = sum([len(name) + len(value) for name, value in event.headerlist])
            cost_bytes += _PART_COST_BYTES + _HEADER_BYTE_COST * header_bytes
            check_quick(decoder, cost_bytes)
            if not event.name:
                raise InvalidArgument(f"Part {count} of the form has no name.")
            name, pieces = event.name.encode(_ANY_BYTES).decode(errors="replace"), []
        elif event:
            pieces.append(event)
        else:
            parts[name].append(b"".join(pieces))
    return dict(parts)


def chunks(body: Buffer) -> Iterator[bytes]:
    """One copy of a large body would hold the interpreter lock throughout. Joining these doesn't."""
    return (bytes(body[start : start + _CHUNK_BYTES]) for start in range(0, len(body), _CHUNK_BYTES))


def _events(body: Buffer, boundary: str) -> Iterator[MultipartSegment | bytes | None]:
    """For each part: its headers, its contents in pieces, and None."""
    try:
        parser = PushMultipartParser(boundary.encode(_ANY_BYTES), header_charset=_ANY_BYTES)
        for chunk in chunks(body):
            yield from parser.parse(chunk)
    except MultipartError as error:
        raise InvalidArgument(f"The body is not valid multipart/form-data: {error}.") from None
    try:
        parser.close()
    except MultipartError:
        raise InvalidArgument("The multipart/form-data body ends before its closing boundary.") from None
