"""Traces a failure to a row of a request."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from unbatch.scheduling.job import Job
from unbatch.workers.messages import Failure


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
