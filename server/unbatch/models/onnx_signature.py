"""An ONNX graph's signature.

A graph with batch axes has the usual kind. For any other, one "row" is a whole call of the graph: a
request in the graph's own shapes is then a single example, and is answered in the graph's own shapes.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from unbatch.models.errors import LoadError
from unbatch.models.onnx_batch_axes import BatchAxes, find_batch_axes, guess_row_axes, varies_only_in_rows
from unbatch.models.onnx_graph import Graph, Port
from unbatch.models.onnx_probes import Axis, Prober, time_limit
from unbatch.models.shared_inputs import SharedInput
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.wire.datatypes import JSON
from unbatch_client.wire.spec import BATCH

ONNX_PLATFORM = "onnxruntime_onnx"
_MAX_PROBING_S = 20
_RANKS_TO_TRY = (2, 1, 3, 4, 5, 2)  # the last is for a graph that runs with none of them


def read_signature(name: str, graph: Graph) -> tuple[Signature, BatchAxes | None]:
    if not graph.inputs:
        raise LoadError(f"{graph.path} needs no input, but a model must take at least one.")
    with time_limit(_MAX_PROBING_S) as options:
        found = _probe_signature(name, graph, options)
        if not options.terminate:
            return found
    # Every worker must find the same, so half of the evidence is no use. This goes by what is declared.
    with time_limit(0) as options:
        return _probe_signature(name, graph, options)


def _probe_signature(name: str, graph: Graph, options: object) -> tuple[Signature, BatchAxes | None]:
    prober = _start_probing(graph, options)
    batch = find_batch_axes(prober)
    input_axes, output_axes = (batch.inputs, batch.outputs) if batch else ({}, {})
    dims = _Dimensions(prober, row_axes=input_axes.items())
    shared = [port for port in graph.inputs if batch and port.name not in batch.inputs]
    return Signature(
        name,
        {
            port.name: _spec(port, dims.of_input(port), input_axes)
            for port in graph.inputs
            if port not in shared
        },
        {port.name: _spec(port, dims.of_output(port), output_axes) for port in graph.outputs},
        {
            port.name: SharedInput.of_tensor(
                port.name, _spec(port, dims.of_input(port), {}), required=port in shared
            )
            for port in (*shared, *graph.optional_inputs, *graph.overridable)
        },
        platform=ONNX_PLATFORM,
        row_is_a_call=not batch,
        output_sizes_are_hints=True,
    ), batch


def _start_probing(graph: Graph, options: object) -> Prober:
    """A spec has a rank, so an input that declares none is given the first with which the graph runs."""
    unranked = graph.inputs_of_any_rank() & {port.name for port in graph.inputs if port.is_tensor}
    for rank in _RANKS_TO_TRY:
        graph.inputs = [
            replace(port, dims=(None,) * rank) if port.name in unranked else port for port in graph.inputs
        ]
        prober = Prober(graph, options)
        prober.find_base(guess_row_axes(graph))
        if prober.base or not unranked:
            break
    if not prober.base and not unranked and varies_only_in_rows(graph):
        prober.refuse_if_hopeless()
    return prober


def _spec(port: Port, dims: list[int | str] | None, batch_axes: Mapping[str, int]) -> TensorSpec:
    if dims is None or not port.is_tensor:
        return TensorSpec(JSON, ())
    if not batch_axes:
        return TensorSpec(port.datatype, tuple(dims))
    axis = batch_axes[port.name]
    return TensorSpec(port.datatype, (*dims[:axis], *dims[axis + 1 :]), axis)


class _Dimensions:
    """Names the sizes that vary. Two have one name only if the graph makes them equal."""

    def __init__(self, prober: Prober, row_axes: Iterable[Axis]) -> None:
        self._prober = prober
        self._taken = {BATCH}
        self._names = dict.fromkeys(row_axes, BATCH)
        self._declared = {
            (port.name, at): dim for port in prober.graph.inputs for at, dim in enumerate(port.dims)
        }
        axes = [axis for axis in prober.axes if axis not in self._names]
        tied: defaultdict[object, list[Axis]] = defaultdict(list)
        for axis in axes:
            tied[axis if self._runs_doubled([axis]) else self._declared[axis] or axis].append(axis)
        for group in tied.values():
            self._runs_doubled(group)  # this shows which outputs follow it
            name = self._new_name(group[0], self._declared[group[0]])
            # Once for each input: exporters reuse a name for height and width, and probes may not tell.
            self._names |= dict.fromkeys(dict(reversed(group)).items(), name)
        self._runs_doubled(axes)

    def of_input(self, port: Port) -> list[int | str]:
        for at, dim in enumerate(port.dims):
            if type(dim) is not int and (port.name, at) not in self._names:
                self._names[port.name, at] = self._new_name((port.name, at), dim)
        return [dim if type(dim) is int else self._names[port.name, at] for at, dim in enumerate(port.dims)]

    def of_output(self, port: Port) -> list[int | str] | None:
        """None if not even its rank is known."""
        shapes = [probe.shapes[port.name] for probe in self._prober.probes]
        if len(set(map(len, shapes))) > 1 or not (shapes or port.dims):
            return None
        rank = len(shapes[0] if shapes else port.dims)
        declared = port.dims if len(port.dims) == rank else (None,) * rank
        return [
            self._output_dim((port.name, at), dim, [shape[at] for shape in shapes])
            for at, dim in enumerate(declared)
        ]

    def _output_dim(self, axis: Axis, declared: int | str | None, seen: list[int]) -> int | str:
        if type(declared) is int and set(seen) <= {declared}:
            return declared
        followed = [
            each
            for each in self._prober.axes
            if self._names[each] != BATCH and seen == [probe.sizes[each] for probe in self._prober.probes]
        ]
        named_alike = [each for each in followed if declared and self._declared[each] == declared]
        if likeliest := named_alike or (followed if len(set(seen)) > 1 else []):
            return self._names[likeliest[0]]
        return self._new_name(axis, declared)

    def _runs_doubled(self, axes: list[Axis]) -> bool:
        base = self._prober.base
        return bool(base and self._prober.vary({axis: 2 * base.sizes[axis] for axis in axes}))

    def _new_name(self, axis: Axis, declared: int | str | None) -> str:
        is_usable = isinstance(declared, str) and declared not in self._taken
        name = str(declared) if is_usable else re.sub(r"\W|^(?=\d)", "_", f"{axis[0]}_{axis[1]}", flags=re.A)
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
