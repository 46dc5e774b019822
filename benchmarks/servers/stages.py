"""The steps of the pipeline benchmarks, written once for every server."""

import io
import json
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.servers.workloads import host_function

_VARIABLE = "BENCHMARK_STAGING"
_LAUNCH_S = 0.001  # what a batch costs the pretended GPU, whatever its size


class Value(NamedTuple):
    name: str
    datatype: str
    shape: tuple[int, ...] = ()  # of one row


@dataclass(frozen=True)
class Stage:
    name: str
    takes: Value
    gives: Value
    function: Callable[[Any], Any]
    per_row: bool = False
    workers: int = 1
    workload: str = ""  # that `function` runs, for a server that moves the arrays to the device itself

    def on_rows(self, rows: list[Any]) -> Any:
        return [self.function(row) for row in rows] if self.per_row else self.function(np.stack(rows))


@dataclass(frozen=True)
class Staging:
    """What a server is to serve. It reaches the server in one environment variable."""

    kind: str  # jpeg, trivial or sleep
    port: int = 0
    only: int | None = None  # serve this stage alone
    as_one_model: bool = False
    slowest: int = 0  # of the stages that sleep
    network_row_s: float = 0.0
    network: str = ""  # a workload for the decoded files, in place of the sleep
    backend: str = "numpy"  # of that workload
    decoders: int = 1
    decode_log: str = ""  # a file that gains a byte each time one is decoded

    # Only peers are tuned with these.
    wait_ms: int = 0
    max_decoded: int = 1  # files in a decoder's batch

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> "Staging":
        return cls(**json.loads(os.environ[_VARIABLE]))

    def stages(self) -> list[Stage]:
        if self.kind == "jpeg":
            image, pixels = Value("x", "bytes"), Value("pixels", "float32", (3, 224, 224))
            decoder = partial(decode, log=self.decode_log)
            return [
                Stage("decode", image, pixels, decoder, per_row=True, workers=self.decoders),
                self._network(pixels),
            ]
        places = range(3) if self.only is None else [self.only]
        values = [Value(name, "float32", (16,)) for name in [*"xab"[: len(places)], "y"]]
        return [self._stage(place, values[at], values[at + 1]) for at, place in enumerate(places)]

    def _network(self, pixels: Value) -> Stage:
        if not self.network:
            return Stage("network", pixels, Value("y", "float32", (3,)), partial(_sleep, self.network_row_s))
        function = partial(_run, self.network, self.backend)
        return Stage("network", pixels, Value("y", "float32", (10,)), function, workload=self.network)

    def _stage(self, place: int, takes: Value, gives: Value) -> Stage:
        if self.kind == "trivial":
            return Stage(f"step{place}", takes, gives, lambda x: x + 1)
        # As around a network: a batched step between two that take rows one by one.
        per_row, slowness = place != 1, 3 if place == self.slowest else 1

        def sleep(x: Any) -> Any:
            time.sleep(slowness * (0.001 if per_row else 0.005 + 0.001 * len(x)))
            return x + 1

        return Stage(f"step{place}", takes, gives, sleep, per_row)


def decode(jpeg: bytes, log: str = "") -> Any:
    from PIL import Image  # only this case needs it installed

    if log:
        with open(log, "ab") as file:
            file.write(b".")
    image = Image.open(io.BytesIO(jpeg)).convert("RGB").resize((224, 224))
    return np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1), np.float32) / 255


_built = cache(host_function)


def _run(workload: str, backend: str, pixels: Any) -> Any:
    """Builds the network at its first call, so that no decoder's process opens the GPU."""
    return _built(workload, backend)(pixels)


def _sleep(row_s: float, pixels: Any) -> Any:
    time.sleep(_LAUNCH_S + row_s * len(pixels))
    return pixels[:, :, 100, 100]
