"""Traces a failure to a row of a request.

A worker may say which rows failed. If not, the request that failed alone is searched by halving. That
takes at most log2(rows) + 1 batches, which together hold no more rows than the one that failed.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job
from unbatch.workers.messages import Failure

_MAX_SEARCH_S = 2.0
_SHARE_OF_TIME_LEFT = 0.25  # the caller must get its error, and not a timeout


class RowSearch:
    """Looks for the first row that fails as its job did. `end` is told the failure, with the row if found."""

    def __init__(
        self, job: Job, failure: Failure, end: Callable[[Failure], None], now: Callable[[], float]
    ) -> None:
        self._now = now
        self._job = job
        self._failure = failure
        self._end = end
        self._suspects = range(job.layout.rows)
        self._give_up_at = now() + min(_MAX_SEARCH_S, _SHARE_OF_TIME_LEFT * (job.deadline - now()))

    def has_time_for(self, duration_s: float) -> bool:
        return self._now() + duration_s < self._give_up_at

    def next_piece(self, signature: Signature) -> Job:
        return self._job.piece(signature, self._tried.start, self._tried.stop)

    def goes_on_after(self, failure: Failure | None) -> bool:
        """Takes the outcome of the latest piece. If the answer is no, the search has ended."""
        tried = self._tried
        is_alike = failure is not None and (failure.cause, failure.site) == (
            self._failure.cause,
            self._failure.site,
        )
        if failure and is_alike and len(tried) == 1:
            self._end(naming_row(failure, self._job, tried.start))
            return False
        self._suspects = tried if failure else range(tried.stop, self._suspects.stop)
        if self._suspects and (is_alike or not failure) and self.has_time_for(0):
            return True
        self._end(self._failure)
        return False

    @property
    def _tried(self) -> range:
        return self._suspects[: max(1, len(self._suspects) // 2)]


def blamed_jobs(jobs: Sequence[Job], failures: Mapping[int, Failure]) -> Iterator[tuple[Job, Failure]]:
    """Each job that holds one of these rows of the jobs' batch, with the failure of its first."""
    start = 0
    for job in jobs:
        rows = range(start, start := start + job.layout.rows)
        if (row := next((row for row in rows if row in failures), None)) is not None:
            yield job, naming_row(failures[row], job, row - rows.start)


def naming_row(failure: Failure, job: Job, row: int) -> Failure:
    """`row` counts from the start of the job, which may be only a piece of its request."""
    if (job.whole or job).layout.rows == 1:
        return failure
    return replace(failure, message=f"Row {job.first_row + row}: {failure.message}")
