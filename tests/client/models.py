"""The models that the SDK's tests call."""

import time
from pathlib import Path

import numpy as np

import unbatch


@unbatch.model(inputs={"x": "float32[2]"}, outputs={"y": "float32[2]"})
def affine(x, *, scale: float = 2.0, sleep_s: float = 0.0, wait_for: str = ""):
    time.sleep(sleep_s)
    if wait_for:  # the path of a test's gate
        Path(f"{wait_for}.seen").touch()
        while not Path(wait_for).exists():
            time.sleep(0.002)
    if (x == -13).any():
        raise RuntimeError("unlucky")
    return x * scale + 1


@unbatch.model(
    inputs={"text": "str", "times": "int32"},
    outputs={"shout": "str", "raw": "bytes", "word_sizes": "int64[words]"},
    defaults={"times": 1},
)
def shout(text, times):
    return {
        "shout": [line.upper() * count for line, count in zip(text, times.tolist(), strict=True)],
        "raw": [line.encode() + b"\xff\0" for line in text],
        "word_sizes": [np.array([len(word) for word in line.split()], np.int64) for line in text],
    }


@unbatch.model(
    inputs={"x": "float32", "weight": "float32"}, outputs={"y": "float32"}, defaults={"weight": 10}
)
def weighted(x, weight):
    return x * weight


@unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"})
def running_total(x):
    return np.cumsum(x)


@unbatch.model(inputs={"state": "int64[2,batch,seq]"}, outputs={"negated": "int64[2,batch,seq]"})
def sideways(state):
    return -state
