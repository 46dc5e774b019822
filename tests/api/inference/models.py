import time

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
