"""The models that are served beside the one under soak, and that its troublesome callers use."""

import os
import time
from pathlib import Path

import numpy as np

import unbatch

RAISE, CRASH, HANG, BREAK, SLOW = -1, -2, -3, -4, -5  # as a row's first value
SLOW_S = 3
ROOM_ELEMENTS = 50_000
STALL_MARK = "stall"  # a file in SOAK_FOLDER: the next worker to find it hangs while it loads


@unbatch.model(inputs={"x": "float32[n]"}, outputs={"y": "float32"}, pad={"x": 0})
class Fragile:
    """The first value of each row, after 10 ms."""

    def __init__(self):
        self.is_broken = False
        try:
            (Path(os.environ["SOAK_FOLDER"]) / STALL_MARK).unlink()
        except FileNotFoundError:
            return
        time.sleep(3600)

    def __call__(self, x, *, flavour: int = 0):
        orders = set(x[:, 0].tolist())
        self.is_broken |= BREAK in orders
        if x.size > ROOM_ELEMENTS:
            raise MemoryError
        if self.is_broken:
            raise RuntimeError("a broken worker")
        if RAISE in orders:
            raise ValueError("a bad row")
        if CRASH in orders:
            os._exit(1)
        time.sleep(3600 if HANG in orders else SLOW_S if SLOW in orders else 0.01)
        return x[:, 0]


@unbatch.model(inputs={"n": "int64"}, outputs={"hits": "int32[found]"})
def search(n):
    return [np.arange(count, dtype=np.int32) for count in n]


@unbatch.model(inputs={"id": "float32"}, outputs={"vector": "float32[1024]"})
def wide(id):
    return np.repeat(id[:, None], 1024, axis=1)
