"""A request on its way through a pipeline: its parts, their values so far, and the steps' requests."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, TypeAlias

import msgspec
import numpy as np

from unbatch.batching.unbatch import Answer
from unbatch.batching.uneven import UnevenRows
from unbatch.core.rendezvous import new_id
from unbatch.core.rows import BatchIndex, gather, stack_along, unstack_along
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.validation import complete, layout_of
from unbatch.models.wiring import REQUEST, PipelineSignature
from unbatch.scheduling.job import Job
from unbatch_client.wire.datatypes import Array

# One value's rows: an array whose first axis is the batch's, or a list if they may differ in shape.
Column: TypeAlias = Array | list[Array]
Columns: TypeAlias = dict[str, Column]


class Trip(Job, gc=True):
    """A caller's request. It enters the steps in parts, or most often as one."""

    rows_entered: int = 0
    parts: list["Part"] = msgspec.field(default_factory=list)  # those that are in the steps now


class Part(msgspec.Struct, eq=False):
    """Some of a request's rows, which pass through the steps together."""

    trip: Trip
    job: Job  # the trip itself, or a piece of it
    rows: int
    values: dict[int, Columns]  # by source: the request, and each step that has finished
    calls: dict[int, int] = {}  # the position of each of its open requests to steps, by id
    runs: dict[int, dict[int, Columns]] | None = None  # by position and first row, until a step has all

    @classmethod
    def take(cls, signature: Signature, trip: Trip, rows: int) -> "Part":
        """The request's next rows."""
        start, trip.rows_entered = trip.rows_entered, trip.rows_entered + rows
        job = trip if rows == trip.layout.rows else trip.piece(signature, start, start + rows)
        columns: Columns = {}
        for name, spec in signature.inputs.items():
            array = job.request.array(signature, name)
            columns[name] = np.moveaxis(array, spec.batch_axis, 0) if spec.batch_axis else array
        trip.parts.append(part := cls(trip, job, rows, {REQUEST: columns}))
        return part

    def add_run(self, position: int, first_row: int, columns: Columns) -> bool:
        """Keeps a step's outputs for some of the rows. Returns whether it now has them for all."""
        self.runs = self.runs or {}
        self.runs.setdefault(position, {})[first_row] = columns
        if position in self.calls.values():
            return False
        runs = [run for _, run in sorted(self.runs.pop(position).items())]
        self.values[position] = {name: joined([run[name] for run in runs]) for name in columns}
        return True


class StepRequests:
    """Makes one step's requests from the values of parts."""

    def __init__(self, pipeline: PipelineSignature, position: int, signature: Signature) -> None:
        self._signature = signature
        self._sources = list(pipeline.steps[position].sources.items())
        self._takes_columns_as_they_are = not any(
            spec.batch_axis for spec in signature.inputs.values()
        ) and all(
            source == REQUEST or not pipeline.steps[source].signature.reply_outputs[name].dim_names
            for name, source in self._sources
        )

    def make(self, part: Part, now: float, timeout_micros: int | None) -> list[tuple[int, Request]]:
        """A part's requests, each with its first row. There are several if its rows differ in shape.

        Raises InvalidArgument if a size that varies by row doesn't suit the step.
        """
        values, signature, whole = part.values, self._signature, part.trip.request
        columns = {name: values[source][name] for name, source in self._sources}
        given = None
        if signature.parameters:
            given = {
                name: value for name in signature.parameters if (value := whole.parameters[name]) is not None
            }
        requests = []
        runs: Any = [(0, columns)] if self._takes_columns_as_they_are else self._runs(columns, part.rows)
        for first_row, inputs in runs:
            layout = layout_of(signature, *[(name, array.shape) for name, array in inputs.items()])
            request = Request(
                inputs,
                *complete(signature, inputs, layout, given),
                new_id(),
                now,
                timeout_micros,
                whole.priority,
                whole.header_id or b"%d" % whole.id,  # so that the log names the caller's request
                whole.body_id,
            )
            requests.append((first_row, request))
        return requests

    def _runs(self, columns: Columns, rows: int) -> Iterator[tuple[int, dict[str, Array]]]:
        """The inputs of each run of rows that have the same shapes."""
        uneven = [column for column in columns.values() if isinstance(column, list)]
        specs, start = self._signature.inputs, 0
        for _, run in groupby(range(rows), lambda at: [column[at].shape for column in uneven]):
            end = start + len(list(run))
            yield start, {key: stacked(columns[key][start:end], specs[key].batch_axis) for key in columns}
            start = end


def columns_by_request(signature: Signature, outputs: Answer, index: BatchIndex) -> list[Columns]:
    """Each request's rows of a step's outputs, as views, in the order of the index."""
    columns: Columns = {}
    for name, output in outputs.items():
        if isinstance(output, UnevenRows):
            columns[name] = output.rows()
        else:
            axis = signature.reply_outputs[name].batch_axis
            columns[name] = np.moveaxis(output, axis, 0) if axis else output
    if len(index) == 1:
        return [columns]
    return [{name: column[start:end] for name, column in columns.items()} for _, start, end in index]


def outputs_of(signature: PipelineSignature, parts: Sequence[Part]) -> dict[str, Any]:
    """The pipeline's outputs, as a worker would give them for a batch of these finished parts."""
    outputs: dict[str, Any] = {}
    for name, source in signature.output_sources.items():
        columns, axis = [part.values[source][name] for part in parts], signature.outputs[name].batch_axis
        if name in signature.varying_outputs:
            outputs[name] = [row for column in columns for row in _rows(column)]
        else:
            outputs[name] = stacked(columns[0] if len(columns) == 1 else gather(columns), axis)
    return outputs


def _rows(column: Column) -> list[Array]:
    return column if isinstance(column, list) else unstack_along(column, 0)


def stacked(column: Column, batch_axis: int) -> Array:
    if isinstance(column, list):
        array: Array = stack_along(column, batch_axis)
        return array
    return np.moveaxis(column, 0, batch_axis) if batch_axis else column


def joined(columns: Sequence[Any]) -> Column:
    if not any(isinstance(column, list) for column in columns) and len({c.shape[1:] for c in columns}) == 1:
        array: Array = gather(columns)
        return array
    return [row for column in columns for row in _rows(column)]
