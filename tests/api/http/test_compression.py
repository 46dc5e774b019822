import gzip
import random
import zlib

import pytest

from unbatch.api.http.compression import decompress
from unbatch_client.errors import TooLarge, UnbatchError


def test_gzip_may_have_several_members():
    parts = [random.Random(size).randbytes(size) for size in (5, 0, 70_000, 1, 2**14 - 23, 3)]

    assert decompress(b"".join(map(gzip.compress, parts)), b"gzip", 2**20) == b"".join(parts)


def test_the_limit_is_on_all_the_members():
    body = gzip.compress(b"a" * 10) * 3

    assert len(decompress(body, b"gzip", 30)) == 30
    with pytest.raises(TooLarge, match="max_body_bytes"):
        decompress(body, b"gzip", 29)
    with pytest.raises(TooLarge, match="members"):
        decompress(gzip.compress(b"") * 20_000, b"gzip", 30)


def test_codings_are_a_list():
    assert decompress(gzip.compress(zlib.compress(b"a")), b"Deflate, identity, gzip ", 99) == b"a"


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [
        (b"br", b"a", 415),
        (b"gzip, zstd", gzip.compress(b"a"), 415),
        (b"gzip", b"", 400),
        (b"gzip", (gzip.compress(b"a") * 2)[:-1], 400),
        (b"gzip", gzip.compress(b"a") + b"junk", 400),
    ],
    ids=["unknown", "one unknown", "empty", "cut short", "trailing bytes"],
)
def test_what_cannot_be_decompressed(encoding, body, status):
    with pytest.raises(UnbatchError, match="gzip") as raised:
        decompress(body, encoding, 99)

    assert raised.value.status == status
