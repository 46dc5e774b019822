import os
import time
import zlib

import numpy as np

import unbatch


@unbatch.model(inputs={"x": "uint8[h,w,c]"}, outputs={"y": "float32[h,w,c]"}, max_batch_size=8)
def stats(x):
    """It is named like a route. 255 makes it fail, and 254 makes it slow."""
    if (x == 255).any():
        raise ValueError("255")
    time.sleep(0.02 * (x == 254).any())
    return x.astype(np.float32)


@unbatch.model(inputs={"text": "str"}, outputs={"vector": "float32[2]"})
def embed(text, *, scale: float = 1):
    return np.array([[len(each) * scale, 0.2] for each in text])


@unbatch.model(inputs={"a": "float32", "b": "int32"}, outputs={"sum": "float32", "b_again": "int32"})
def pair(a, b):
    return {"sum": a + b, "b_again": b}


@unbatch.model(inputs={"n": "int64"}, outputs={"hits": "int64[found]"})
def search(n):
    return [np.arange(count) for count in n]


@unbatch.model(inputs={"query": "str", "document": "str"}, outputs={"score": "float32"})
def overlap(query, document, *, max_tokens_per_doc: int = 99):
    """The share of the query's words that the document has."""
    words = [set(each.split()[:max_tokens_per_doc]) for each in document]
    return [np.mean([word in own for word in q.split()]) for q, own in zip(query, words, strict=True)]


@unbatch.model(
    inputs={"image": "bytes", "note": "str", "box": "int32[2]"},
    outputs={"summary": "str"},
    defaults={"note": "none", "box": [0, 0]},
)
def photo(image, note, box, *, k: int = 3):
    return [f"{zlib.crc32(i)} {n[:9]} {b.sum()} {k}" for i, n, b in zip(image, note, box, strict=True)]


@unbatch.model(inputs={"ids": "int32[seq]"}, outputs={"vector": "float32[2]"}, pad={"ids": 0})
def tokens(ids):
    return [[row.sum(), 0] for row in ids]


@unbatch.model(inputs={"n": "int32[2]"}, outputs={"twice": "int32[2]"}, check_independence=False)
def double(n):
    """-1 makes it fail, and -2 ends its worker."""
    if (n == -1).any():
        raise ValueError("-1")
    if (n == -2).any():
        os._exit(1)
    return 2 * n
