"""Models that are slow, fail, or leave processes behind, when asked to."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np

import unbatch


@unbatch.model(inputs={"x": "float32[n]"}, outputs={"y": "float32[n]"}, pad={"x": 0}, max_batch_size=4)
class Double:
    def __init__(self, *, broken_if: str = ""):
        if broken_if and Path(broken_if).exists():
            raise RuntimeError("asked not to load")

    def __call__(self, x, *, sleep_s: float = 0.0, fault: str = "", wait_for: str = ""):
        if fault == "raise":
            raise RuntimeError("asked to fail")
        if fault == "crash":
            subprocess.Popen(["sleep", "60"])
            os._exit(1)
        while wait_for and not Path(wait_for).exists():
            time.sleep(0.01)
        time.sleep(sleep_s)
        return np.multiply(x, 2)
