"""Models that misbehave when told to. Tests steer and watch them through files in `folder`."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np

import unbatch

# A row is [id, order].
FINE, RAISE, REFUSE, DROP_ROW, WRONG_WIDTH, GREEDY, EXIT, SEGFAULT, HANG, RUIN_DEVICE, HOLD = range(11)
ROWS_THAT_FIT_IN_MEMORY = 4


def ruin_device(xp):
    if not hasattr(xp, "RawKernel"):
        return xp.ruin_device()  # the plug-in's stand-in
    source = 'extern "C" __global__ void stray(size_t address) { *(volatile int*) address = 1; }'
    return xp.RawKernel(source, "stray")((1,), (1,), (np.uint64(8),))


def spin_while(path):
    while path.exists():
        pass


@unbatch.model(inputs={"x": "float32[2]"}, outputs={"y": "float32[2]"}, check_independence=False)
class Faulty:
    def __init__(self, xp, *, folder: Path):
        self.xp, self.folder = xp, folder
        with (folder / "loads").open("a") as loads:
            print(os.getpid(), file=loads)
        if (folder / "unloadable").exists():
            raise FileNotFoundError("the weights have gone")

    def __call__(self, x):
        ids, orders = x[:, 0].astype(int).tolist(), x[:, 1].tolist()
        with (self.folder / "batches").open("a") as batches:
            print(*ids, file=batches)
        x *= 2  # in place and before failing, so that a retry on the same memory would be wrong
        x += 1
        if HOLD in orders:
            spin_while(self.folder / "hold")
        if RAISE in orders:
            raise ValueError(f"a bad row among {ids}")
        if REFUSE in orders:
            raise unbatch.InvalidArgument(f"a refused row among {ids}")
        if GREEDY in orders and len(x) > ROWS_THAT_FIT_IN_MEMORY:
            self.xp.empty(2**50, np.uint8)
        if EXIT in orders:
            os._exit(3)
        if SEGFAULT in orders:
            ctypes.string_at(0)
        if HANG in orders:
            time.sleep(3600)
        if RUIN_DEVICE in orders:
            ruin_device(self.xp)
        return x[1:] if DROP_ROW in orders else x[:, :1] if WRONG_WIDTH in orders else x


@unbatch.model(inputs={"x": "float32[2]"}, outputs={"y": "float32[2]"}, example={"x": [[0, HOLD]]})
class WarmedUp(Faulty):
    pass


@unbatch.model(
    inputs={"x": "float32[n]", "text": "str"},
    outputs={"y": "float32[n]", "same": "str"},
    defaults={"text": ""},
)
def echo(x, text, *, fail: bool = False, note: str = ""):
    if fail:
        raise ValueError(text[0])
    return {"y": x, "same": text}


@unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32[1048576]"})
def expand(x):
    return np.repeat(x[:, None], 2**20, axis=1)
