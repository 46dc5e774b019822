"""The model.py of Triton's Python backend."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import host_function


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        setup = Setup.from_environment()
        self.function = host_function(setup.workload, setup.backend)

    def execute(self, requests: list[Any]) -> list[Any]:
        rows = [triton.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        outputs = self.function(np.concatenate(rows))
        ranges = pairwise(accumulate(map(len, rows), initial=0))
        return [triton.InferenceResponse([triton.Tensor("y", outputs[start:end])]) for start, end in ranges]
