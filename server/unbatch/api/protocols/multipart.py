"""Reads a multipart/form-data body into its named parts.

Libraries for this step through headers byte by byte in Python, which took most of a small upload's time.
"""

import re
from collections.abc import Iterator

from unbatch.api.protocols.codec import check_quick
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.codec import Buffer, Decoder

_CHUNK_BYTES = 2**16
_MAX_HEAD_BYTES = 2**14
_PART_COST_BYTES = 800  # of JSON, which could be read in the same time

_AFTER_BOUNDARY = re.compile(rb"(--)|[ \t]{0,64}\r\n")
_HEAD = re.compile(rb"(?:[^:\r\n]++:[^\r\n]*+\r\n)*+\r\n")
_DISPOSITION = re.compile(rb"^content-disposition:(.*)", re.IGNORECASE | re.MULTILINE)
_OPTION = re.compile(rb';\s*+([^\s=;]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^;]*+))')


def read_form(body: Buffer, boundary: bytes, decoder: Decoder) -> dict[str, list[bytes]]:
    """The contents of the parts under each name, in order."""
    if not boundary:
        raise InvalidArgument(
            "Content-Type is multipart/form-data, but has no boundary. Let the client write that header."
        )
    parts: dict[str, list[bytes]] = {}
    delimiter, part_start, count, head_bytes = b"\r\n--" + boundary, None, 0, 0
    for seen, end in enumerate(_delimiter_ends(body, delimiter)):
        check_quick(decoder, seen * _PART_COST_BYTES + head_bytes)
        if not (after := _AFTER_BOUNDARY.match(body, end)):
            continue  # a line of a part that only starts like the boundary
        if part_start is not None:
            decoder.check_string_count(count := count + 1)
            name, start = _read_head(body, part_start, end - len(delimiter), count)
            head_bytes += start - part_start
            parts.setdefault(name, []).append(copy_of(memoryview(body)[start : end - len(delimiter)]))
        if after[1]:
            return parts
        part_start = after.end()
    if part_start is None:
        raise InvalidArgument("The body is not valid multipart/form-data: no line of it is the boundary.")
    _read_head(body, part_start, len(body), count + 1)
    raise InvalidArgument("The multipart/form-data body ends before its closing boundary.")


def header_option(value: bytes, name: bytes) -> bytes | None:
    """As in `form-data; name="image"`."""
    for key, quoted, bare in _OPTION.findall(value):
        if key.lower() == name:
            return bytes(quoted.replace(b"\\\\", b"\\").replace(b'\\"', b'"') or bare.strip())
    return None


def copy_of(content: Buffer) -> bytes:
    """One copy of a large body would hold the interpreter lock throughout. Joining its chunks doesn't."""
    return b"".join([bytes(content[at : at + _CHUNK_BYTES]) for at in range(0, len(content), _CHUNK_BYTES)])


def _delimiter_ends(body: Buffer, delimiter: bytes) -> Iterator[int]:
    """The first delimiter needs no line break before it."""
    if body[: len(delimiter) - 2] == delimiter[2:]:
        yield len(delimiter) - 2
    for start in range(0, len(body), _CHUNK_BYTES):
        chunk, at = bytes(body[start : start + _CHUNK_BYTES + len(delimiter) - 1]), 0
        while (at := chunk.find(delimiter, at)) >= 0:
            yield start + (at := at + len(delimiter))


def _read_head(body: Buffer, start: int, end: int, number: int) -> tuple[str, int]:
    """A part's name, and where its contents start. An empty part may share its last line break."""
    if not (head := _HEAD.match(body, start, min(end + 2, start + _MAX_HEAD_BYTES))):
        raise InvalidArgument(f"The body is not valid multipart/form-data: part {number} has a bad header.")
    disposition = _DISPOSITION.search(head[0])
    if not disposition or (name := header_option(disposition[1], b"name")) is None:
        raise InvalidArgument(f"Part {number} of the form has no name.")
    return name.decode(errors="replace"), head.end()
