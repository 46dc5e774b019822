"""An ONNX model runs on the provider that was asked for, and on no other."""

import numpy as np
import onnxruntime
import pytest

from tests.models.test_onnx import save_adder
from unbatch.engine.plans.plan import ModelTable, Plan
from unbatch.models.onnx_model import define_onnx_model

CUDA = "CUDAExecutionProvider"


def test_a_gpu_provider_reads_the_signature_too_and_never_falls_back(tmp_path, monkeypatch):
    events = []

    class PretendsToUseCuda(onnxruntime.InferenceSession):
        def __init__(self, path, options, providers):
            events.extend(providers)
            super().__init__(path, options)

        def get_providers(self):
            return [CUDA]

    monkeypatch.setattr(onnxruntime, "InferenceSession", PretendsToUseCuda)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: events.append("preload"))

    definition = define_onnx_model(save_adder(tmp_path / "adder.onnx", [None, 2]), CUDA)
    model = definition.instantiate({"provider": CUDA}, np, worker_index=0)

    assert events == ["preload", CUDA]
    assert not model._graph.session._enable_fallback


@pytest.mark.parametrize(
    "plan",
    [
        Plan(["a/net.onnx"], init={"provider": CUDA}),
        Plan(["a/net.onnx"], tables={"net": ModelTable(init={"provider": CUDA})}),
        Plan(tables={"other": ModelTable("a/net.onnx", init={"provider": CUDA})}),
    ],
)
def test_the_provider_is_known_before_the_graph_is_read(plan):
    assert plan.init_for("a/net.onnx") == {"provider": CUDA}
