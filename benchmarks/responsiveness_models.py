"""Models that cost next to nothing, so that responsiveness.py sees only the server's own work."""

import time

import numpy as np

import unbatch


@unbatch.model(inputs={"x": "float32[n]"}, outputs={"y": "float32[n]"})
def vectors(x, *, note: str = "", spin_seconds: float = 0.0):
    spin_until = time.monotonic() + spin_seconds
    while time.monotonic() < spin_until:
        pass
    return x


@unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"})
def scalars(x):
    return x


@unbatch.model(inputs={"x": "str"}, outputs={"y": "str"})
def strings(x):
    return x


@unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32[65536]"})
def expand(x):
    return np.repeat(x[:, None], 65536, axis=1)


@unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"})
def bystander(x):
    return x
