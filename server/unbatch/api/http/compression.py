"""Compressed request bodies."""

import zlib

from unbatch_client.errors import InvalidArgument, TooLarge, brief
from unbatch_client.wire.codec import Buffer

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_CODINGS = {"gzip", "x-gzip", "deflate"}
_MAX_CODINGS = 2
_MAX_MEMBERS = 2**14
_PIECE_BYTES = 2**14


class UnsupportedMediaType(InvalidArgument):
    status = 415


def decompress(body: Buffer, encoding: bytes, max_bytes: int) -> Buffer:
    """`encoding` lists the codings in the order that they were applied."""
    text = encoding.decode("latin-1")
    names = [name for each in text.lower().split(",") if (name := each.strip()) not in ("", "identity")]
    if not _CODINGS.issuperset(names) or len(names) > _MAX_CODINGS:
        raise UnsupportedMediaType(f"Content-Encoding is {brief(text)}. Use gzip or deflate.")
    for name in reversed(names):
        try:
            body = _inflate(memoryview(body), max_bytes)
        except zlib.error as error:
            raise InvalidArgument(f"The body is not valid {name}: {error}.") from None
    return body


def _inflate(rest: memoryview, max_bytes: int) -> bytes:
    """gzip may have several members, as when files were compressed apart and then joined."""
    parts: list[bytes] = []
    room_bytes, piece_bytes = max_bytes, len(rest)
    for _ in range(_MAX_MEMBERS):
        member = zlib.decompressobj(_GZIP_OR_ZLIB)
        while not member.eof:
            if not rest:
                raise zlib.error("it ends before its stream does")
            piece = rest[:piece_bytes]
            parts.append(member.decompress(piece, room_bytes + 1))
            if (room_bytes := room_bytes - len(parts[-1])) < 0:
                raise TooLarge(
                    f"Decompressed, the body is larger than max_body_bytes ({max_bytes}). Split the request."
                )
            rest = rest[len(piece) - len(member.unused_data) :]
        if not rest:
            return b"".join(parts)
        piece_bytes = _PIECE_BYTES  # zlib copies all that it is given past a member's end
    raise TooLarge(f"The compressed body has over {_MAX_MEMBERS} members. Compress it as a whole.")
