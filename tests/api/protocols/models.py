"""The models that the protocol tests serve."""

import math
import os
import time
from pathlib import Path

import numpy as np

import unbatch


@unbatch.model(inputs={"x": "float32[2]"}, outputs={"y": "float32[2]"})
def affine(x, *, scale: float = 2.0):
    return x * scale + 1


@unbatch.model(name="team/count", inputs={"n": "int8"}, outputs={"next": "int64", "is_even": "bool"})
def count(n):
    return {"next": n.astype(np.int64) + 1, "is_even": n % 2 == 0}


@unbatch.model(
    inputs={"age": "int32", "income": "float32"},
    outputs={"score": "float32"},
    defaults={"income": math.nan},
    example={"age": 30},
)
def loan(age, income):
    return age + np.nan_to_num(income, nan=-0.5)


@unbatch.model(
    inputs={"state": "float32[2,batch,3]", "step": "float32"}, outputs={"next_state": "float32[2,batch,3]"}
)
def recurrent(state, step):
    return state + step[None, :, None]


@unbatch.model(
    inputs={"ids": "int64[seq]", "mask": "int64[seq]"},
    outputs={"kept": "int64[found]"},
    pad={"ids": 0, "mask": 0},
    defaults={"mask": 1},
    allowed_batch_sizes=[4],
)
def nonzero(ids, mask):
    return [row[row != 0] for row in ids * mask]


@unbatch.model(inputs={"data": "bytes"}, outputs={"plain": "bytes", "copy_bytes": "bytes"})
def echo(data):
    return {"plain": data, "copy_bytes": data}


@unbatch.model(inputs={"text": "str"}, outputs={"vector": "float64[3]"})
def embed(text):
    """Also does as it is told: "fail", "refuse", "crash", or "wait PATH" at a test's gate."""
    for each in text:
        if each.startswith("fail"):
            raise RuntimeError(each)
        if each == "refuse":
            raise unbatch.InvalidArgument("Not that one.")
        if each == "crash":
            os._exit(1)
        if each.startswith("wait "):
            Path(f"{each.removeprefix('wait ')}.seen").touch()
            while not Path(each.removeprefix("wait ")).exists():
                time.sleep(0.005)
    return np.array([[len(each), each.count("a"), 0.1] for each in text])


@unbatch.model(inputs={"text": "str"}, outputs={"vector": "float32[size]", "prompt_tokens": "int64"})
def shortened(text, *, dimensions: int = 4, offset: float = 0.0):
    return {
        "vector": [np.arange(dimensions) + len(each) + offset for each in text],
        "prompt_tokens": [len(each.split()) for each in text],
    }
