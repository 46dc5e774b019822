"""The model under soak. Each version is this file, with a line added at its end."""

import os

import numpy as np

import unbatch

WIDTH = 16
RAISE, DROP_ROW, CRASH = -1, -2, -3  # as a row's first value
VERSION = 0


@unbatch.model(inputs={"x": f"float32[{WIDTH}]"}, outputs={"y": f"float32[{WIDTH}]", "version": "int64"})
def soak(x):
    orders = set(x[:, 0].tolist())
    x *= 2
    x += 1
    if RAISE in orders:
        raise ValueError("a bad row")
    if CRASH in orders:
        os._exit(1)
    return {"y": x[1:] if DROP_ROW in orders else x, "version": np.full(len(x), VERSION)}
