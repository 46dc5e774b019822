"""Lets several batches travel to a worker together, as a bundle.

A quick model computes a batch in less time than the trip there and back takes. The model is still called
with one batch at a time. A wrong guess does little harm, as the worker cuts a slow bundle short.
"""

import math
from collections.abc import Sequence

from unbatch.models.request import Layout
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.cost import CostModel
from unbatch.scheduling.job import Job
from unbatch.scheduling.packing import BatchLimits

BUNDLE_LIMIT_S = 0.01  # after this, a worker starts no more of a bundle's batches
_BUNDLE_S = 0.004  # how long one is meant to take
_MAX_BATCHES = 64
_MAX_BYTES = 2**21  # copying more would take longer than the trips that it saves


def suits_bundles(signature: Signature, settings: ModelSettings) -> bool:
    """The worker must be able to cut and join rows plainly, and no setting may be about each batch's trip."""
    specs = (*signature.inputs.values(), *signature.outputs.values())
    return (
        signature.has_uniform_outputs
        and settings.isolate_failures  # or else one bad row would fail a whole bundle
        and not (
            any(spec.batch_axis for spec in specs)
            or signature.ragged
            or any(signature.has_mixed_dim(signature.inputs[name]) for name in signature.string_inputs)
            or signature.output_sizes_are_hints
            or signature.is_async
            or signature.per_row
            or settings.allowed_batch_sizes
            or settings.max_compute_micros
            or settings.batch_timeout_micros is not None
        )
    )


def bundle_limits(
    one_batch: BatchLimits, max_elements: float, first: Layout, cost: CostModel, rows: float
) -> BatchLimits | None:
    """For a bundle that `first` leads, with so many rows waiting. None if a batch is better."""
    batch_size = one_batch.max_rows * first.length
    if not (batch_s := cost.expected_s(batch_size)):
        return None
    max_size = min(
        one_batch.max_size, max_elements, _MAX_BYTES * first.rows * first.length / max(first.nbytes, 1)
    )
    batches = int(min(_MAX_BATCHES, _BUNDLE_S / batch_s, math.ceil(rows / one_batch.max_rows)))
    if batches < 2 or max_size < 2 * batch_size:
        return None
    return BatchLimits(batches * one_batch.max_rows, max_size, batches * one_batch.overhead)


def split_at(signature: Signature, jobs: Sequence[Job], row: int) -> tuple[Sequence[Job], Sequence[Job]]:
    """The jobs' rows before this one, and the rest."""
    for at, job in enumerate(jobs):
        if not row:
            return jobs[:at], jobs[at:]
        if row < job.layout.rows:
            head, tail = job.piece(signature, 0, row), job.piece(signature, row, job.layout.rows)
            return [*jobs[:at], head], [tail, *jobs[at + 1 :]]
        row -= job.layout.rows
    return jobs, []


def in_batches(signature: Signature, jobs: Sequence[Job], batch_rows: int) -> list[Sequence[Job]]:
    batches = []
    while jobs:
        batch, jobs = split_at(signature, jobs, batch_rows)
        batches.append(batch)
    return batches
