"""Finds the batch axis of each input and output of an ONNX graph, if they all have one.

Exporters often declare shapes wrongly. So the declared ones give a guess, and probes put it to the test.
Whether the graph also keeps its rows apart is for the independence check to say.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from unbatch.models.onnx_graph import Graph, Port
from unbatch.models.onnx_probes import FILLS, Axis, Prober

_ROW_COUNTS = (3, 5, 2)
# By tf2onnx, onnx's shape inference, and PyTorch.
_INVENTED_NAME = re.compile(r"unk__\d+|.*_dim_\d+|.*_dynamic_axes_\d+|s\d+")


@dataclass(frozen=True)
class BatchAxes:
    inputs: Mapping[str, int]  # any other input has a fixed shape, and is shared by all rows
    outputs: Mapping[str, int]
    fixed_rows: int | None  # for a graph that runs only at one size


def guess_row_axes(graph: Graph) -> dict[Axis, int | str | None]:
    """The axes of the inputs that look as if they count rows, each with its declared size."""
    firsts = [port.dims[0] for port in graph.inputs if port.dims]
    named = [dim for port in graph.inputs for dim in port.dims if _says_batch(dim)]
    leading = next(iter([*named, *(dim for dim in firsts if type(dim) is not int), *firsts]), None)
    axes: dict[Axis, int | str | None] = {}
    for port in graph.inputs:
        places = [at for at, dim in enumerate(port.dims) if isinstance(dim, str) and dim == leading]
        places += [at for at, dim in enumerate(port.dims) if _says_batch(dim)]
        if port.dims and (port.dims[0] == leading or type(port.dims[0]) is not int):
            places.append(0)
        if places:
            axes[port.name, places[0]] = port.dims[places[0]]
    return axes


def varies_only_in_rows(graph: Graph) -> bool:
    """Whether only the rows can vary. An input's only axis may be time, and two names may be two counts."""
    free = [(port, dim) for port in graph.inputs for dim in port.dims if type(dim) is not int]
    return (
        len({dim for _, dim in free}) < 2
        and all(
            _says_batch(dim) or (len(port.dims) > 1 and all(type(size) is int for size in port.dims[1:]))
            for port, dim in free
        )
        and all(port.is_tensor for port in graph.inputs)
    )


def find_batch_axes(prober: Prober) -> BatchAxes | None:
    """None for a graph that must be given each request's tensors just as they are."""
    graph = prober.graph
    row_axes = guess_row_axes(graph)
    inputs, declared = dict(row_axes.keys()), set(row_axes.values())
    fixed_rows = next((dim for dim in declared if type(dim) is int), None)
    if [port.containers[0] for port in graph.inputs] == ["map"]:  # as for DictVectorizer, a map is one row
        inputs, fixed_rows = {graph.inputs[0].name: 0}, 1
    elif not all(port.is_tensor for port in graph.inputs):
        return None

    for rows, fill in zip(_ROW_COUNTS, FILLS[1:], strict=True):
        prober.vary({} if fixed_rows else dict.fromkeys(row_axes, rows), fill)
    if not inputs or graph.optional_inputs or any(name not in inputs for name, _ in prober.axes):
        return None
    row_counts = [fixed_rows or probe.sizes[next(iter(row_axes))] for probe in prober.probes]
    if not fixed_rows and len(set(row_counts)) == 1:  # a size was built into it, though it declares none
        if row_counts[0] > 1 or len(declared) > 1:
            return None
        fixed_rows = 1

    outputs = {}
    for port in graph.outputs:
        shapes = [probe.shapes[port.name] for probe in prober.probes]
        places = _axes_that_follow(shapes, row_counts) if shapes else _declared_row_axes(port, declared)
        if fixed_rows:  # any other axis may have that size by chance
            places = [0] if 0 in places else []
        if len(places) != 1:
            return None
        outputs[port.name] = places[0]
    if not fixed_rows and any(_has_rows_of_its_own(prober, axis, row_axes, outputs) for axis in row_axes):
        return None
    return BatchAxes(inputs, outputs, fixed_rows)


def _says_batch(dim: int | str | None) -> bool:
    return isinstance(dim, str) and "batch" in dim.lower()


def _is_real_name(dim: int | str | None) -> bool:
    return isinstance(dim, str) and not _INVENTED_NAME.fullmatch(dim)


def _axes_that_follow(shapes: list[tuple[int, ...]], row_counts: list[int]) -> list[int]:
    if len(set(map(len, shapes))) > 1:
        return []
    return [at for at, sizes in enumerate(zip(*shapes, strict=True)) if list(sizes) == row_counts]


def _declared_row_axes(output: Port, declared_rows: set[int | str | None]) -> list[int]:
    """The axes of an output that are declared to count rows. It is used if every probe failed."""
    if output.containers[:2] == ("seq", "map"):
        return [0]
    if named := [at for at, dim in enumerate(output.dims) if dim is not None and dim in declared_rows]:
        return named[:1]
    first = output.dims[0] if output.dims else 0
    return [0] if type(first) is not int and (_says_batch(first) or not _is_real_name(first)) else []


def _has_rows_of_its_own(
    prober: Prober, axis: Axis, row_axes: Mapping[Axis, int | str | None], outputs: Mapping[str, int]
) -> bool:
    """Whether an input's count of rows is apart from the others', as that of documents is from queries'."""
    base = prober.base
    if not base or len(row_axes) == 1 or not (probe := prober.vary({axis: base.sizes[axis] + 1})):
        return False
    changed = [name for name in outputs if probe.checksums[name] != base.checksums[name]]
    if len(set(filter(_is_real_name, row_axes.values()))) > 1:
        return bool(changed)  # an unused input changes nothing
    # Under one name, an output that just gains a row means no more than that the inputs never meet.
    return any(probe.shapes[name][outputs[name] :][:1] == (base.sizes[axis],) for name in changed)
