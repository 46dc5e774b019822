"""The models that the gRPC tests serve."""

import time
from pathlib import Path

import numpy as np

import unbatch


@unbatch.model(
    name="team/affine", inputs={"x": "float32[n]"}, outputs={"y": "float32[n]", "big": "float32[k]"}
)
def affine(x, *, scale: float = 2.0, wait_for: str = "", fail: str = ""):
    """With `wait_for`, it makes PATH.seen, and then waits until PATH exists."""
    if fail:
        raise RuntimeError(fail)
    if wait_for:
        Path(f"{wait_for}.seen").touch()
        while not Path(wait_for).exists():
            time.sleep(0.002)
    return {"y": x * scale + 1, "big": [row[row > 100] for row in np.asarray(x)]}


@unbatch.model(inputs={"n": "int64"}, outputs={"tick": "int64", "filler": "uint8[size]"}, example={"n": 2})
class Countdown:
    def start(self, n, *, fail_at: int = -1, size: int = 0):
        return int(n), fail_at, size

    def step(self, states):
        if any(n == fail_at for n, fail_at, _ in states):
            raise RuntimeError("Lost count.")
        outputs = {
            "tick": np.array([n for n, _, _ in states]),
            "filler": [np.zeros(size, np.uint8) for _, _, size in states],
        }
        return outputs, [(n - 1, *rest) if n > 1 else None for n, *rest in states]
