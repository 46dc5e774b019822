"""Compressed request bodies."""

import zlib

from unbatch_client.errors import InvalidArgument, TooLarge, brief
from unbatch_client.wire.codec import Buffer

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


def decompress(body: Buffer, encoding: bytes, max_bytes: int) -> Buffer:
    name = encoding.strip().lower()
    if name in (b"", b"identity"):
        return body
    if name not in (b"gzip", b"x-gzip", b"deflate"):
        raise InvalidArgument(
            f"Content-Encoding is {brief(encoding.decode('latin-1'))}. Use gzip or deflate."
        )
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        inflated = stream.decompress(body, max_bytes + 1)
    except zlib.error as error:
        raise InvalidArgument(f"The body is not valid {name.decode()}: {error}.") from None
    if len(inflated) > max_bytes:
        raise TooLarge(
            f"Decompressed, the body is larger than max_body_bytes ({max_bytes}). Split the request."
        )
    if not stream.eof or stream.unused_data:
        raise InvalidArgument(f"The body is not one complete {name.decode()} stream.")
    return inflated
