"""Lets several batches of one large request travel to a worker together, as a bundle.

A quick model computes a batch in less time than the trip there and back takes. The model is still called
with one batch at a time. Only the time of a large request's batch counts as proof that the model is quick.
"""

import math

from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.cost import CostModel
from unbatch.scheduling.job import Job

_BUNDLE_S = 0.004  # how long others may have to wait for one
_MAX_BATCHES = 16  # in case later rows are far slower


def suits_bundles(signature: Signature, settings: ModelSettings) -> bool:
    """The worker must be able to cut and join rows plainly, and no setting may be about each batch's trip."""
    specs = (*signature.inputs.values(), *signature.outputs.values())
    return signature.has_uniform_outputs and not (
        any(spec.batch_axis for spec in specs)
        or signature.ragged
        or signature.output_sizes_are_hints
        or signature.is_async
        or settings.allowed_batch_sizes
        or settings.max_compute_micros
        or settings.batch_timeout_micros is not None
    )


def bundle_of(job: Job, signature: Signature, settings: ModelSettings, cost: CostModel) -> Job | None:
    """The next bundle of a large request, or of what remains of it, if it may have one."""
    max_rows = settings.max_rows
    batch_s = cost.last_piece_s * max(1, max_rows * job.layout.length / cost.last_piece_size)
    if not 0 < batch_s <= _BUNDLE_S / 2:
        return None
    fair_share = math.ceil(job.layout.rows / max_rows / settings.workers)
    rows = min(int(_BUNDLE_S / batch_s), _MAX_BATCHES, fair_share) * max_rows
    return job if job.layout.rows <= rows else job.piece(signature, 0, rows)
