"""What limits a model's throughput now, and what would help.

The sentences hold only our own words, settings, figures and models' names. The reason why a model is
unbatched stays in the log, since it may quote a caller's row.
"""

from collections.abc import Sequence
from typing import NamedTuple

from unbatch.api.routes.ui.activity import Activity
from unbatch.models.settings import ModelSettings

_BUSY_SHARE = 0.8
_FULL_SHARE = 0.9  # of max_batch_size
_MUCH_PADDING_SHARE = 0.4
_MUCH_OVERHEAD_SHARE = 0.2
_FEW_REQUESTS = 1.5  # in flight, for each worker


class Workload(NamedTuple):
    """A model that has workers: one that is served alone, or a step of a pipeline."""

    name: str
    settings: ModelSettings
    activity: Activity
    overhead_share: float = 1.0
    streams: bool = False
    is_unbatched: bool = False
    row_s: float = 0.0  # for a step: what a row needs of it at its full rate

    @property
    def busy_share(self) -> float:
        return min(1.0, self.activity.busy_workers / self.settings.workers)

    @property
    def wants_larger_batches(self) -> bool:
        return not self.is_unbatched and self.overhead_share >= _MUCH_OVERHEAD_SHARE

    @property
    def has_full_batches(self) -> bool:
        return (self.activity.batch_rows or 0) >= self.settings.max_rows * _FULL_SHARE


def bottleneck(steps: Sequence[Workload]) -> Workload:
    """A step that batches is busy long before it is full, so of the busiest steps it is the slowest."""
    busiest = max(step.busy_share for step in steps)
    rivals = [step for step in steps if step.busy_share >= busiest * _BUSY_SHARE]
    return max(rivals, key=lambda step: (step.row_s, step.busy_share))


def advise(whole: Activity, limit: Workload, http_share: float, *, is_step: bool = False) -> str:
    """`limit` is the model itself, or the pipeline's bottleneck. `http_share` is of one core."""
    subject = f"step {limit.name!r}" if is_step else "the model"
    busy = f"busy {limit.busy_share:.0%} of the time"
    has_backlog = bool(whole.queued_rows or whole.shed_per_s)
    # A stream adds to the latencies only when it ends, but is one row of every step until then.
    in_flight = (whole.batch_rows or 0) * whole.busy_workers if limit.streams else whole.in_flight
    has_few_requests = not has_backlog and in_flight < _FEW_REQUESTS * limit.settings.workers

    if whole.failed_per_s and not (whole.answered_per_s or whole.shed_per_s):
        return "No request is being answered: each fails, or its caller leaves before the answer is ready."
    if not (whole.answered_per_s or has_backlog or limit.busy_share):
        return "Nothing limits throughput, as no requests are arriving: send some to see what would."
    # With few requests, the HTTP process spends its spare time polling for the next batch.
    if http_share >= _BUSY_SHARE and not has_few_requests:
        return (
            f"The HTTP process is the limit, at {http_share:.0%} of its one core: "
            "binary tensors, more rows in each request, or another replica would help."
        )
    has_free_room = has_few_requests and limit.wants_larger_batches and not limit.has_full_batches
    if limit.busy_share >= _BUSY_SHARE and not has_free_room:
        return f"{subject[0].upper()}{subject[1:]} is the limit, {busy}{_relief(limit)}"
    if limit.settings.batch_timeout_micros and limit.activity.waiting_share > 0.5:
        return (
            f"Waiting for batches to fill is the limit, and {subject} is {busy}: "
            "a lower batch_timeout_micros, or more requests at once, would help."
        )
    if whole.shed_per_s:
        return (
            f"Requests are refused or late, though {subject} is only {busy}: "
            "longer deadlines, or higher limits on the queue, would help."
        )
    return f"The callers are the limit, and {subject} is {busy}: more requests at once would help."


def _relief(limit: Workload) -> str:
    """The end of the sentence about a model that is the limit."""
    activity, settings = limit.activity, limit.settings
    more_workers = "more workers would help, if there are cores for them."
    if limit.is_unbatched:
        return f", as its requests run alone (`unbatch check` says why): {more_workers}"
    if activity.padding_share >= _MUCH_PADDING_SHARE:
        cure = "closer allowed_batch_sizes" if settings.allowed_batch_sizes else "ragged in place of pad"
        return f", and {activity.padding_share:.0%} of what it computes is padding: {cure} would help."
    if not limit.wants_larger_batches:
        return f", and larger batches would gain little: {more_workers}"
    if limit.has_full_batches:
        return f", with full batches of {settings.max_rows}: a higher max_batch_size or {more_workers}"
    if not activity.batch_rows:  # none has ended lately
        return f": {more_workers}"
    batches = f"batches of {activity.batch_rows:.0f} out of {settings.max_rows}"
    return f", with {batches}: more requests at once or {more_workers}"
