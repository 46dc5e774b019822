"""The reasons to refuse a valid request for a streaming model. Those who are running are never affected."""

from collections.abc import Callable
from typing import cast

from unbatch.engine.admission import hopeless_error, outage, refusal_to_queue
from unbatch.engine.open_requests import OpenRequests
from unbatch.models.settings import ModelSettings
from unbatch.scheduling.job import Job
from unbatch.scheduling.seats import StreamJob
from unbatch.scheduling.stream_queue import StreamQueue
from unbatch.workers.pool import WorkerPool
from unbatch_client.errors import InvalidArgument, UnbatchError


class StreamAdmission:
    def __init__(
        self,
        settings: ModelSettings,
        queue: StreamQueue,
        workers: WorkerPool,
        open_requests: OpenRequests,
        seat_count: Callable[[float], int],
    ) -> None:
        self.is_open = True
        self._settings = settings
        self._queue = queue
        self._workers = workers
        self._open = open_requests
        self._seat_count = seat_count

    def admit(self, jobs: list[Job], now: float) -> None:
        """Queues each job, or ends it."""
        for job in cast(list[StreamJob], jobs):
            if self._open.admit(job, self._refusal(job, now)):
                self._queue.add([job], job.layout.rows, job.layout.nbytes)

    def _refusal(self, job: StreamJob, now: float) -> UnbatchError | None:
        settings, queue, layout = self._settings, self._queue, job.layout
        if job.is_streamed and layout.rows != 1:
            return InvalidArgument(f"A stream is one example, but the request has {layout.rows} rows.")
        if error := outage(self._workers, is_open=self.is_open):
            return error
        if no_room := refusal_to_queue(layout, settings, queue.rows, queue.nbytes):
            return no_room
        wait_s = queue.least_wait_s(job, self._seat_count(now) * settings.workers)
        return hopeless_error(job) if wait_s and now + wait_s > job.deadline else None
