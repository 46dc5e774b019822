"""Runs an ONNX graph on made-up values, to see which shapes it really takes and gives."""

import math
import pickle
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product, starmap
from typing import Any, TypeAlias

import numpy as np

from unbatch.models.errors import LoadError
from unbatch.models.onnx_graph import Graph, Port, blames_shapes, plain_message

Axis: TypeAlias = tuple[str, int]  # an input's name, and a position in its shape
Sizes: TypeAlias = Mapping[Axis, int]  # of every axis that varies

# A size that depends on values, such as a count of hits, must not look constant or equal to the rows.
FILLS = (None, 1, 0, 100)  # None is random
_SIZES = (32, 4, 224, 1024)  # convolutions need room, and a small model may take only a few positions
_RARE_ROW_COUNTS = (*range(3, 65), 100, 128, 256, 512, 1000, 1024)
_MAX_ELEMENTS = 2**23  # of an input, unless it is a few rows of a fixed size
_FEW_ROWS = 5
_WORDS = np.array(["rain", "42 chairs", "our team lost the final"], object)


@dataclass(frozen=True)
class Probe:
    """A run that succeeded."""

    sizes: Sizes
    fill: int | None
    shapes: Mapping[str, tuple[int, ...]]  # by output. A sequence of maps has one axis.
    checksums: Mapping[str, int]


class Prober:
    """Finds one run that works, `base`, and then varies it. A strict graph may refuse every run."""

    def __init__(self, graph: Graph, options: Any) -> None:
        self.graph = graph
        self.base: Probe | None = None
        self._options = options
        self._runs: dict[object, Probe | str] = {}  # each run's probe, or its error

    @property
    def probes(self) -> list[Probe]:
        return [run for run in self._runs.values() if isinstance(run, Probe)]

    @property
    def axes(self) -> list[Axis]:
        ports = self.graph.inputs
        return [(port.name, at) for port in ports for at, dim in enumerate(port.dims) if type(dim) is not int]

    def find_base(self, row_axes: Collection[Axis]) -> None:
        # No rows stands for as many as the other sizes, in case `row_axes` are not rows at all.
        self.base = self._first_to_run(
            ({axis: (rows or size) if axis in row_axes else size for axis in self.axes}, fill)
            for rows, size, fill in product((2, 1, 0), _SIZES, FILLS)
        )

    def refuse_if_hopeless(self) -> None:
        """Tries rare row counts on a graph in which only the rows vary, and raises if it can never run.

        Every size is known, so an error about shapes that no value changes is the graph's own.
        """
        error, *others = {str(self._run(dict.fromkeys(self.axes, 2), fill)) for fill in FILLS}
        if not others and blames_shapes(error):
            self.base = self._first_to_run((dict.fromkeys(self.axes, n), None) for n in _RARE_ROW_COUNTS)
            if not self.base and not self._options.terminate:
                raise LoadError(f"ONNX Runtime can't run {self.graph.path}, whatever its inputs: {error}.")

    def vary(self, changes: Sizes, *fills: int | None) -> Probe | None:
        """The base with other sizes. Its own fill is used if none of `fills` runs."""
        base = self.base
        return base and self._first_to_run(({**base.sizes, **changes}, fill) for fill in (*fills, base.fill))

    def _first_to_run(self, tries: Iterable[tuple[Sizes, int | None]]) -> Probe | None:
        return next((run for run in starmap(self._run, tries) if isinstance(run, Probe)), None)

    def _run(self, sizes: Sizes, fill: int | None) -> Probe | str:
        key = (tuple(sizes.values()), fill)
        if key not in self._runs:
            try:
                feeds = {port.name: _made_up(port, sizes, fill) for port in self.graph.inputs}
                outputs = self.graph.run(feeds, self._options)
            except Exception as error:
                self._runs[key] = plain_message(error)
            else:
                shapes = {port.name: _shape_of(port, outputs[port.name]) for port in self.graph.outputs}
                checksums = {name: zlib.crc32(pickle.dumps(value)) for name, value in outputs.items()}
                self._runs[key] = Probe(sizes, fill, shapes, checksums)
        return self._runs[key]


@contextmanager
def time_limit(limit_s: float) -> Iterator[Any]:
    """Options under which every run fails once time is up, as a loop may never end on made-up values."""
    import onnxruntime

    options = onnxruntime.RunOptions()
    options.terminate = not limit_s
    timer = threading.Timer(limit_s, setattr, (options, "terminate", True))
    timer.start()
    try:
        yield options
    finally:
        timer.cancel()


def _made_up(port: Port, sizes: Sizes, fill: int | None) -> Any:
    """The same for one input, shape and fill, so that two runs differ only where they are meant to."""
    shape = tuple(dim if type(dim) is int else sizes[port.name, at] for at, dim in enumerate(port.dims))
    if max(sizes.values(), default=0) > _FEW_ROWS and math.prod(shape) > _MAX_ELEMENTS:
        raise ValueError("The input would be too large")
    random, datatype = np.random.default_rng(zlib.crc32(port.name.encode())), port.elements[-1]
    shape = (2,) if port.containers[0] == "seq" else shape
    if datatype.is_string:
        values = random.choice(_WORDS, shape) if fill is None else np.full(shape, str(fill), object)
    elif fill is None:
        values = random.uniform(-1, 1, shape) if datatype.is_float else random.integers(2, size=shape)
    else:
        values = np.full(shape, fill)
    array = np.asarray(values).astype(datatype.dtype)
    if port.containers[0] == "map":
        return {"1" if port.elements[0].is_string else 1: array.item()}
    return array if port.is_tensor else [array]


def _shape_of(port: Port, value: Any) -> tuple[int, ...]:
    if port.is_tensor:
        return tuple(value.shape)
    return (len(value),) if port.containers[:2] == ("seq", "map") else ()
