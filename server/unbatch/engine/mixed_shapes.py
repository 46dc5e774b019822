"""Runs a request whose rows differ in shape as a request for each shape, and joins their answers.

The parts are submitted together, with one deadline, and are batched like anyone else's requests.
The first to fail ends them all, so the caller hears of one ending.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np
from msgspec.structs import replace

from unbatch.batching.unbatch import Answer
from unbatch.batching.uneven import UnevenRows
from unbatch.core.rendezvous import new_id
from unbatch.core.rows import BatchIndex
from unbatch.engine.admission import refusal_to_queue
from unbatch.engine.door import Door, Sink, Timing
from unbatch.engine.joining import join_answer
from unbatch.engine.pipelines.parts import Columns, columns_by_request, joined, stacked
from unbatch.engine.pipelines.served import ServedPipeline
from unbatch.engine.served import ServedModel
from unbatch.models.mixed_request import MixedRequest
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch_client.errors import UnbatchError
from unbatch_client.wire.shape_groups import must_run_whole, whole_error


class AnyShapes:
    """A Door in front of a model or a pipeline, which takes a MixedRequest as well as any other."""

    def __init__(self, model: Door) -> None:
        self.signature = model.signature
        self.settings = model.settings
        self._model = cast(ServedModel | ServedPipeline, model)
        self._open: dict[int, _Parts] = {}

    def submit_many(self, requests: Sequence[Request], sink: Sink) -> None:
        if MixedRequest not in map(type, requests):
            self._model.submit_many(requests, sink)
            return
        for request in requests:
            if isinstance(request, MixedRequest):
                parts = _Parts(self._model, request, sink, on_end=partial(self._open.pop, request.id))
                self._open[request.id] = parts
                parts.submit()
            else:
                self._model.submit_many([request], sink)

    def withdraw(self, id: int) -> None:
        if parts := self._open.get(id):
            parts.end()
            self._model.stats.hang_ups += 1
        else:
            self._model.withdraw(id)

    def count_refusal(self, error: UnbatchError, request_id: bytes = b"") -> None:
        self._model.count_refusal(error, request_id)


class _Parts:
    """One open MixedRequest. It is the Sink of its parts."""

    def __init__(
        self,
        model: ServedModel | ServedPipeline,
        whole: MixedRequest,
        sink: Sink,
        on_end: Callable[[], object],
    ) -> None:
        self._model = model
        self._whole = whole
        self._sink = sink
        self._on_end = on_end
        self._has_ended = False
        self._positions = {new_id(): positions for positions in whole.positions}  # by the part's id
        self._answers: dict[int, Columns] = {}
        self._timings: list[Timing] = []

    def submit(self) -> None:
        whole = self._whole
        if error := self._refusal():
            self._refuse(error)
            return
        shared = {
            "arrived_at": whole.arrived_at,
            "timeout_micros": whole.timeout_micros,
            "priority": whole.priority,
            "header_id": whole.header_id or b"%d" % whole.id,  # so that the log names the caller's request
        }
        parts = [
            replace(part, id=id, **shared) for id, part in zip(self._positions, whole.parts, strict=True)
        ]
        self._model.submit_many(parts, self)
        if self._has_ended:  # one was refused before the model had the rest
            self._withdraw_parts()

    def end(self) -> None:
        self._has_ended = True
        self._on_end()
        self._withdraw_parts()

    def on_outputs(self, outputs: Answer, index: BatchIndex, timings: Sequence[Timing]) -> None:
        if self._has_ended:
            return
        signature, answers = self._model.signature, self._answers
        answers.update(
            zip([id for id, _, _ in index], columns_by_request(signature, outputs, index), strict=True)
        )
        self._timings += timings
        if len(answers) < len(self._positions):
            return
        join = partial(_join, signature, [answers[id] for id in self._positions], self._whole.positions)
        if error := self._refusal():  # the model may have been found to mix rows meanwhile
            self._refuse(error)
        else:
            join_answer(join, sum(map(_nbytes, answers.values())), self._answer, self._refuse)

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None:
        if not self._has_ended:
            was_computed = bool(self._answers) or any(map(self._model.started_at, self._positions))
            self._timings.append(timing)
            self._fail(whole_error(error, self._positions[id], was_computed=was_computed))

    def _refusal(self) -> UnbatchError | None:
        model, layout = self._model, self._whole.layout
        if reason := model.status.unbatched_reason:
            return must_run_whole(model.signature.name, reason)
        return refusal_to_queue(layout, model.settings, queued_rows=0, queued_bytes=0)

    def _answer(self, outputs: Answer) -> None:
        if not self._has_ended:
            self.end()
            self._sink.on_outputs(outputs, [(self._whole.id, 0, self._whole.layout.rows)], [self._timing()])

    def _refuse(self, error: UnbatchError) -> None:
        """For an error that the model hasn't counted."""
        self._model.count_refusal(error, self._whole.header_id)
        self._fail(error)

    def _fail(self, error: UnbatchError) -> None:
        if not self._has_ended:
            self.end()
            self._sink.on_error(self._whole.id, error, self._timing())

    def _withdraw_parts(self) -> None:
        stats = self._model.stats
        hang_ups = stats.hang_ups
        for id in self._positions:
            if id not in self._answers:
                self._model.withdraw(id)
        stats.hang_ups = hang_ups  # the model took each part for a caller who had left

    def _timing(self) -> Timing:
        """From the start of its first batch to the end of its last."""
        timings = self._timings or [Timing()]
        queue_s = min(timing.queue_s for timing in timings)
        ended_s = max(timing.queue_s + timing.compute_s for timing in timings)
        return Timing(queue_s, ended_s - queue_s, max(timing.batch_size for timing in timings))


def _join(signature: Signature, answers: Sequence[Columns], positions: Sequence[list[int]]) -> Answer:
    order = np.argsort(np.concatenate(positions))
    outputs: Answer = {}
    for name, spec in signature.reply_outputs.items():
        column = joined([answer[name] for answer in answers])
        if isinstance(column, list):
            outputs[name] = UnevenRows.join([column[at] for at in order])
        else:
            outputs[name] = stacked(column[order], spec.batch_axis)
    return outputs


def _nbytes(columns: Columns) -> int:
    return sum(
        sum(row.nbytes for row in column) if isinstance(column, list) else column.nbytes
        for column in columns.values()
    )
