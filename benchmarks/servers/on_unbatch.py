"""The model file given to `unbatch serve`."""

from typing import Any

import unbatch
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import WORKLOADS

workload = WORKLOADS[Setup.from_environment().workload]


@unbatch.model(inputs=workload.inputs, outputs=workload.outputs)
class Model:
    def __init__(self, xp: Any) -> None:
        self.function = workload.build(xp)

    def __call__(self, **inputs: Any) -> Any:
        return self.function(*[inputs[name] for name in workload.inputs])
