"""The model file given to `unbatch serve`."""

from typing import Any

import unbatch
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import WORKLOADS

setup = Setup.from_environment()
workload = WORKLOADS[setup.workload]


class Workload:
    def __init__(self, xp: Any) -> None:
        self.function = workload.build(xp)

    def __call__(self, **inputs: Any) -> Any:
        return self.function(*[inputs[name] for name in workload.inputs])


as_model = unbatch.model(
    inputs=workload.inputs, outputs=workload.outputs, defaults=workload.defaults, pad=workload.pad
)
for suffix in setup.suffixes:
    globals()[f"Model{suffix}"] = as_model(type(f"Model{suffix}", (Workload,), {}))
