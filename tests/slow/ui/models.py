"""The models that the browser tests serve. Sleeping stands for computing, so the figures are known."""

import time
import zlib
from typing import Literal

import numpy as np

import unbatch

MARKUP = '<img src=x onerror="window.wasHacked=true">'


@unbatch.model(inputs={"image": "bytes"}, outputs={"pixels": "float32[4]"}, per_row=True, workers=2)
def decode(image):
    time.sleep(0.002)
    return [len(image), zlib.crc32(image) % 1000, 0, 0]


@unbatch.model(inputs={"pixels": "float32[4]"}, outputs={"logits": "float32[4]"})
def network(pixels):
    time.sleep(0.02 * len(pixels))
    return pixels


@unbatch.model(inputs={"logits": "float32[4]"}, outputs={"labels": "json"}, per_row=True)
def top(logits, *, k: int = 3):
    return {"size": int(logits[0]), "checksum": int(logits[1]), "k": k}


classify = unbatch.pipeline(decode, network, top, name="classify")


@unbatch.model(
    inputs={"text": "str", "id": "int64"},
    outputs={"said": "str", "id": "int64"},
    example={"text": f"it's {MARKUP}", "id": 2**62 + 1},
    max_batch_size=8,
)
class Echo:
    def __init__(self, delay_s=0.05):
        self.delay_s = delay_s

    def __call__(self, text, id, *, case: Literal["same", "upper"] = "same", limit: int | None = None):
        time.sleep(self.delay_s)
        if any(each.startswith("fail") for each in text):
            raise RuntimeError(f"Can't say {text}")
        return {
            "said": np.array([each.upper() if case == "upper" else each for each in text], object),
            "id": id,
        }


@unbatch.model(inputs={"n": "int64"}, outputs={"tick": "int64"}, example={"n": 3}, per_row=True)
def countdown(n):
    for tick in range(n, 0, -1):
        time.sleep(0.05)
        yield tick


@unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"}, state={"total": "float32"})
def running(x, total):
    return {"y": total + x, "total": total + x}
