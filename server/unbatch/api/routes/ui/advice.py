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
_FEW_REQUESTS = 1.5  # in flight, for each worker


class Workload(NamedTuple):
    """A model that has workers: one that is served alone, or a step of a pipeline."""

    name: str
    settings: ModelSettings
    activity: Activity
    is_per_row: bool = False
    is_unbatched: bool = False
    row_s: float = 0.0  # for a step: what a row needs of it at its full rate

    @property
    def busy_share(self) -> float:
        return min(1.0, self.activity.busy_workers / self.settings.workers)


def bottleneck(steps: Sequence[Workload]) -> Workload:
    """A step that batches is busy long before it is full, so of the busiest steps it is the slowest."""
    busiest = max(step.busy_share for step in steps)
    rivals = [step for step in steps if step.busy_share >= busiest * _BUSY_SHARE]
    return max(rivals, key=lambda step: (step.row_s, step.busy_share))


def advise(whole: Activity, limit: Workload, http_share: float, *, is_step: bool = False) -> str:
    """`limit` is the model itself, or the pipeline's bottleneck. `http_share` is of one core."""
    workers = f"the workers of step {limit.name}" if is_step else "the model's workers"
    busy = f"busy {limit.busy_share:.0%} of the time"
    has_backlog = bool(whole.queued_rows or whole.shed_per_s)
    has_few_requests = not has_backlog and whole.in_flight < _FEW_REQUESTS * limit.settings.workers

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
    if limit.busy_share >= _BUSY_SHARE and not has_few_requests:
        return f"{workers[0].upper()}{workers[1:]} are the limit, {busy}{_relief(limit)}"
    if limit.settings.batch_timeout_micros and limit.activity.waiting_share > 0.5:
        return (
            f"Waiting for batches to fill is the limit, and {workers} are {busy}: "
            "a lower batch_timeout_micros, or more requests at once, would help."
        )
    if whole.shed_per_s:
        return (
            f"Requests are refused or late, though {workers} are {busy}: "
            "longer deadlines, or higher limits on the queue, would help."
        )
    return (
        f"The callers are the limit, and {workers} are {busy}: more requests at once would raise throughput."
    )


def _relief(limit: Workload) -> str:
    """The end of the sentence about workers that are the limit."""
    activity, max_rows = limit.activity, limit.settings.max_rows
    more_workers = "more workers would help, if there are cores for them."
    if limit.is_unbatched:
        return f", as requests run alone: `unbatch check` says why. Until that is fixed, {more_workers}"
    if limit.is_per_row or not activity.batch_rows:
        return f": {more_workers}"
    if activity.padding_share >= _MUCH_PADDING_SHARE:
        cure = (
            "closer allowed_batch_sizes" if limit.settings.allowed_batch_sizes else "ragged in place of pad"
        )
        return f", and {activity.padding_share:.0%} of what they compute is padding: {cure} would help."
    if activity.batch_rows >= max_rows * _FULL_SHARE:
        return f", with full batches of {max_rows}: a higher max_batch_size or {more_workers}"
    batches = f"batches of {activity.batch_rows:.0f} out of {max_rows}"
    return f", with {batches}: more requests at once or {more_workers}"
