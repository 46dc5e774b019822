"""An ONNX file as a model."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any

import numpy as np

from unbatch.models.definition import Definition
from unbatch.models.errors import LoadError
from unbatch.models.json_types import schema_of
from unbatch.models.onnx_graph import CPU_PROVIDER, Graph, Port, blames_inputs, plain_message
from unbatch.models.onnx_signature import read_signature
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.spec import BATCH
from unbatch_client.wire.values import convert


def provider_in(init: Mapping[str, Any]) -> str:
    return str(init.get("provider", CPU_PROVIDER))


def onnx_model_name(path: Path) -> str:
    return re.sub(r"[^\w.\-]+", "_", path.stem)


def define_onnx_model(path: Path, provider: str = CPU_PROVIDER) -> Definition:
    """`provider` is the one that will run it, as a graph may hold operators that no other has."""
    graph = Graph(path, provider)
    signature, batch = read_signature(onnx_model_name(path), graph)
    json_inputs = {port.name: _python_type(port) for port in graph.inputs if not port.is_tensor}
    schemas = {
        name: replace(signature.inputs[name], schema=schema_of(kind, is_input=True))
        for name, kind in json_inputs.items()
    }
    signature = replace(signature, inputs={**signature.inputs, **schemas})

    class OnnxModel(_Runner):
        def __init__(self, xp: Any, *, provider: str = CPU_PROVIDER) -> None:
            if xp is not np:
                raise LoadError(
                    "An ONNX target runs on the numpy backend. For a GPU, install onnxruntime-gpu "
                    "and pass --init provider=CUDAExecutionProvider."
                )
            own = graph if provider == graph.provider else Graph(path, provider)
            super().__init__(own, signature)

    fixed_rows = batch.fixed_rows if batch else 1
    return Definition(
        OnnxModel,
        signature,
        {"allowed_batch_sizes": [fixed_rows]} if fixed_rows else {},
        json_inputs=json_inputs,
        json_outputs={name: "json" for name, spec in signature.outputs.items() if spec.datatype.is_json},
    )


def _python_type(port: Port) -> Any:
    """What the JSON for a map or a sequence must be. ONNX Runtime takes no empty map."""
    if port.containers[0] == "seq":
        return list[Any]
    from pydantic import Field  # slow to import, and rarely needed

    key, value = (str if each.is_string else float if each.is_float else int for each in port.elements)
    return Annotated[GenericAlias(dict, (key, value)), Field(min_length=1)]


class _Runner:
    """Runs a batch. For a graph with no batch axis, that is one row, which holds a whole call."""

    def __init__(self, graph: Graph, signature: Signature) -> None:
        self._graph = graph
        self._signature = signature
        ports = (*graph.inputs, *graph.optional_inputs, *graph.overridable)
        self._ports = {port.name: port for port in ports}

    def __call__(self, /, **arguments: Any) -> dict[str, Any]:
        feeds = {name: self._feed(name, value) for name, value in arguments.items() if value is not None}
        try:
            outputs = self._graph.run(feeds)
        except Exception as error:
            if blames_inputs(message := plain_message(error)):
                raise InvalidArgument(f"The graph refuses these inputs. {message}.") from None
            raise
        for name, spec in self._signature.outputs.items():
            value = outputs[name]
            if self._signature.row_is_a_call:
                outputs[name] = value = [value] if spec.datatype.is_json else value[None]
            if not spec.datatype.is_json and value.ndim != len(spec.dims) + 1:
                outputs[name] = value.reshape(self._expected_shape(spec, arguments))
        return outputs

    def _feed(self, name: str, value: Any) -> Any:
        port = self._ports[name]
        if port.is_tensor:
            array = np.asarray(value, port.datatype.dtype)
            return (
                array[0, ...] if self._signature.row_is_a_call and name in self._signature.inputs else array
            )
        if port.containers[0] == "map":
            return value[0]
        try:
            return [convert(item, port.elements[0]) for item in value[0]]
        except ValueError as error:
            raise InvalidArgument(f"A tensor in input {name!r} {error}.") from None

    def _expected_shape(self, output: TensorSpec, arguments: Mapping[str, Any]) -> tuple[int, ...]:
        """The true shape of an output that was squeezed, and so lost any axis whose size happened to be 1."""
        sizes: dict[Any, int] = {}
        for name, spec in self._signature.inputs.items():
            sizes |= zip(spec.with_batch(BATCH, spec.dims), np.shape(arguments[name]), strict=False)
        return output.shape(sizes[BATCH], sizes)
