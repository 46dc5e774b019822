"""Models for the tests of warm-up."""

import os
import time
from pathlib import Path

import numpy as np

import unbatch

VECTORS = {"inputs": {"x": "float32[4]"}, "outputs": {"y": "float32[4]"}}
EXAMPLE = {"x": [1, 2, 3, 4]}


@unbatch.model(**VECTORS, example=EXAMPLE, workers=2)
class Centred:
    def __init__(self, *, calls: str = os.devnull):
        self.calls = Path(calls)

    def __call__(self, x):
        with self.calls.open("a") as calls:
            print(os.getpid(), file=calls)
        return x - x.mean(axis=0)


@unbatch.model(**VECTORS, example=EXAMPLE, check_independence=False)
def opted_out(x):
    return x - x.mean(axis=0)


@unbatch.model(**VECTORS, example=EXAMPLE)
def crashes(x):
    if (x != np.round(x)).any():
        os._exit(3)
    return x


@unbatch.model(**VECTORS, example=EXAMPLE, max_compute_micros=2_000_000)
def hangs(x):
    if (x != np.round(x)).any():
        time.sleep(600)
    return x


@unbatch.model(**VECTORS)
def rescales(x):
    return x / 255 if x.max() > 100 else x
