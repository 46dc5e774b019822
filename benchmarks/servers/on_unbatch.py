"""The model file given to `unbatch serve`."""

from typing import Any

import unbatch
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import WORKLOADS

workload = WORKLOADS[Setup.from_environment().workload]


@unbatch.model(
    inputs={"x": f"float32{list(workload.input_shape)}"},
    outputs={"y": f"float32{list(workload.output_shape)}"},
)
class Model:
    def __init__(self, xp: Any) -> None:
        self.function = workload.build(xp)

    def __call__(self, x: Any) -> Any:
        return self.function(x)
