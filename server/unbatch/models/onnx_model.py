"""An ONNX file as a model, with its signature read from the graph."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unbatch.models.definition import Definition
from unbatch.models.errors import LoadError
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.wire.datatypes import DATATYPES

ONNX_PLATFORM = "onnxruntime_onnx"
CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDERS = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
_TYPE_NAMES = {"float": "float32", "double": "float64", "string": "str"}


def provider_in(init: Mapping[str, Any]) -> str:
    return str(init.get("provider", CPU_PROVIDER))


def onnx_model_name(path: Path) -> str:
    return re.sub(r"[^\w.\-]+", "_", path.stem)


def define_onnx_model(path: Path, provider: str = CPU_PROVIDER) -> Definition:
    """`provider` is the one that will run it, as a graph may hold operators that no other has."""
    graph = _open_session(path, provider, optimise=False)
    inputs, outputs = graph.get_inputs(), graph.get_outputs()
    first_shape = inputs[0].shape if inputs else []
    named_batch = (dim for dim in first_shape if isinstance(dim, str) and "batch" in dim.lower())
    batch_dim = next(named_batch, first_shape[0] if first_shape else None)
    signature = Signature(
        onnx_model_name(path),
        {tensor.name: _spec(tensor, batch_dim) for tensor in inputs},
        {tensor.name: _spec(tensor, batch_dim) for tensor in outputs},
        platform=ONNX_PLATFORM,
    )

    class OnnxModel:
        def __init__(self, xp: Any, *, provider: str = CPU_PROVIDER) -> None:
            if xp is not np:
                raise LoadError(
                    "An ONNX target runs on the numpy backend. For a GPU, install onnxruntime-gpu "
                    "and pass --init provider=CUDAExecutionProvider."
                )
            self._session = _open_session(path, provider, optimise=True)

        def __call__(self, /, **feeds: Any) -> dict[str, Any]:
            for name in signature.string_inputs:
                feeds[name] = np.array(feeds[name], object)
            return dict(zip(signature.outputs, self._session.run(None, feeds), strict=True))

    # A graph exported for one batch size runs only at that size.
    return Definition(
        OnnxModel, signature, {"allowed_batch_sizes": [batch_dim]} if type(batch_dim) is int else {}
    )


def _open_session(path: Path, provider: str, *, optimise: bool) -> Any:
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise LoadError(f"Serving {path} needs ONNX Runtime: pip install onnxruntime.") from None
    onnxruntime.disable_telemetry_events()
    if provider in CUDA_PROVIDERS:
        onnxruntime.preload_dlls()  # or it wouldn't find the CUDA libraries that pip installed
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0").split(",")[0])
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=[provider])
    session.disable_fallback()  # or a provider's failure would move the model to the CPU for good
    if provider not in session.get_providers():
        raise LoadError(f"ONNX Runtime can't use {provider}. It has {', '.join(session.get_providers())}.")
    return session


def _spec(tensor: Any, batch_dim: int | str | None) -> TensorSpec:
    element = tensor.type.removeprefix("tensor(").removesuffix(")")
    datatype = DATATYPES.get(_TYPE_NAMES.get(element, element))
    dims = list(tensor.shape)
    axis = dims.index(batch_dim) if isinstance(batch_dim, str) and batch_dim in dims else 0
    if not datatype or not dims or (type(dims[axis]) is int and dims[axis] != batch_dim):
        raise LoadError(
            f"The graph's {tensor.name!r} is {tensor.type} of shape {dims}, but each input and output must "
            "be a tensor with a batch axis. Export it so, or wrap the graph in a class with @unbatch.model."
        )
    del dims[axis]
    named = (f"{tensor.name}_{at}" if dim is None else dim for at, dim in enumerate(dims, 1))
    return TensorSpec(datatype, tuple(named), axis)
