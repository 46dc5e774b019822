"""The model.py of each step of a Triton ensemble. Every request in the benchmarks has one row."""

from typing import Any

import triton_python_backend_utils as triton

from benchmarks.servers.stages import Staging


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        (self.stage,) = [
            each for each in Staging.from_environment().stages() if each.name == arguments["model_name"]
        ]

    def execute(self, requests: list[Any]) -> list[Any]:
        stage = self.stage
        rows = [
            triton.get_input_tensor_by_name(request, stage.takes.name).as_numpy()[0] for request in requests
        ]
        outputs = stage.on_rows(rows if stage.takes.shape else [row[0] for row in rows])
        return [triton.InferenceResponse([triton.Tensor(stage.gives.name, row[None])]) for row in outputs]
