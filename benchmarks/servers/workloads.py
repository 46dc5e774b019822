"""The functions that every server serves. Each maps a float32 batch `x` to a float32 batch `y`."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

Function = Callable[[Any], Any]

IMAGE_SHAPE = (3, 224, 224)


@dataclass(frozen=True)
class Workload:
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]
    build: Callable[[Any], Function]  # given numpy or cupy


def _affine(xp: Any) -> Function:
    return lambda x: x * 2 + 1


def _channel_means(xp: Any) -> Function:
    return lambda x: x.mean(axis=(-2, -1))


def _sleeper(xp: Any) -> Function:
    """Stands in for an accelerator. A row starts with the cost: ms per batch, then ms per row."""

    def sleep(x: Any) -> Any:
        time.sleep((float(x[0, 0]) + float(x[0, 1]) * len(x)) / 1000)
        return x * 2 + 1

    return sleep


def _mlp(widths: tuple[int, ...], xp: Any) -> Function:
    random = np.random.default_rng(0)
    *hidden, last = (
        xp.asarray(random.standard_normal((inputs, outputs), np.float32) * math.sqrt(2 / inputs))
        for inputs, outputs in itertools.pairwise(widths)
    )

    def forward(x: Any) -> Any:
        for weights in hidden:
            x = xp.maximum(x @ weights, 0)
        return x @ last

    return forward


def _patch_mlp(hidden_widths: tuple[int, ...], xp: Any) -> Function:
    """Runs an MLP on each of an image's 196 patches of 16 by 16 pixels, and averages."""
    mlp = _mlp((768, *hidden_widths, 10), xp)

    def forward(x: Any) -> Any:
        patches = x.reshape(-1, 3, 14, 16, 14, 16).transpose(0, 2, 4, 1, 3, 5).reshape(-1, 768)
        return mlp(patches).reshape(len(x), 196, 10).mean(axis=1)

    return forward


WORKLOADS = {
    "tiny": Workload((16,), (16,), _affine),
    "mlp": Workload((784,), (10,), partial(_mlp, (784, 1024, 1024, 10))),
    "image": Workload(IMAGE_SHAPE, (3,), _channel_means),
    "sleep": Workload((2,), (2,), _sleeper),
    "deep": Workload((1024,), (10,), partial(_mlp, (1024, *[4096] * 7, 10))),
    "deep-small": Workload((1024,), (10,), partial(_mlp, (1024, *[1024] * 7, 10))),
    "patches": Workload(IMAGE_SHAPE, (10,), partial(_patch_mlp, (4096,) * 7)),
    "patches-small": Workload(IMAGE_SHAPE, (10,), partial(_patch_mlp, (256,) * 7)),
}


def random_rows(workload: str, rows: int) -> Any:
    return np.random.default_rng(1).random((rows, *WORKLOADS[workload].input_shape), np.float32)


def host_function(workload: str, backend: str) -> Function:
    """The workload from NumPy arrays to NumPy arrays, with the transfers that a GPU needs."""
    if backend == "numpy":
        return WORKLOADS[workload].build(np)
    import cupy

    on_device = WORKLOADS[workload].build(cupy)
    return lambda x: on_device(cupy.asarray(x)).get()
