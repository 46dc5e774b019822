"""Runs a batch on a streaming model: each row's first few chunks, joined as a whole reply would be.

Callers' requests never come this way. It lets the example, the independence check and the probes of a
worker treat a streaming model like any other. As in service, the streams that share a step differ in
how far they have come, and in their parameters.
"""

import contextlib
from typing import Any

from unbatch.models.chunks import Chunk, chunk_at, whole_outputs
from unbatch.models.parameters import ParameterSpec
from unbatch.models.signature import Signature
from unbatch.workers.messages import Failure
from unbatch.workers.streams import Arguments, Streams

TRIAL_CHUNKS = 4
_HEAD_START_STEPS = 2


def run_trial(signature: Signature, streams: Streams, rows: list[Arguments]) -> dict[str, Any] | Failure:
    others = {name: _another_value(spec, rows[0][name]) for name, spec in signature.parameters.items()}
    if len(rows) > 1 and any(value != rows[0][name] for name, value in others.items()):
        # The check tells a leak from rounding by a batch of one row's copies, which must hold nothing else.
        are_copies = len(set(map(repr, rows))) == 1
        with contextlib.suppress(Exception):  # the made-up values may be to blame
            return _run(signature, streams, rows, stranger=rows[0] if are_copies else rows[0] | others)
    return _run(signature, streams, rows, stranger=None)


def _run(
    signature: Signature, streams: Streams, rows: list[Arguments], stranger: Arguments | None
) -> dict[str, Any] | Failure:
    """Every other row has a head start, which it shares with the stranger. Its chunks are ignored."""
    ids = [~row for row in range(len(rows) + 1)]  # no caller's stream has a negative id
    chunks: dict[int, list[Chunk]] = {id: [] for id in ids}
    *row_ids, stranger_id = ids
    running, late = row_ids[::2], row_ids[1::2]
    streams.unstarted.update(zip(row_ids, map(_copy, rows), strict=True))
    if stranger:
        streams.unstarted[stranger_id] = _copy(stranger)
        running.insert(0, stranger_id)
    steps = 0
    try:
        while running or late:
            if steps == _HEAD_START_STEPS:
                streams.drop([stranger_id])
                running, late = sorted({*running, *late} - {stranger_id}, reverse=True), []
            stepped, steps = streams.step(running), steps + 1
            if failures := {~id: failure for id, failure in stepped.failures.items() if id != stranger_id}:
                return Failure.of_rows(failures)
            for row, id in enumerate(stepped.ids):
                chunks[id].append(chunk_at(signature, stepped.outputs, row))
            running = [id for id in running if id not in stepped.ended and len(chunks[id]) < TRIAL_CHUNKS]
    finally:
        streams.drop(ids)
    return whole_outputs(signature, [chunks[id] for id in row_ids])


def _copy(arguments: Arguments) -> Arguments:
    """A model may change its inputs in place."""
    return {name: value.copy() if hasattr(value, "copy") else value for name, value in arguments.items()}


def _another_value(spec: ParameterSpec, value: Any) -> Any:
    """Small, so that even a limit on the length shows within a trial. Texts and lists stay as they are."""
    if spec.is_list or spec.kind is str:
        return value
    candidates = spec.choices or {bool: (True, False), int: (2, 3), float: (0.5, 0.25)}[spec.kind or bool]
    return next((each for each in candidates if each != value), value)
