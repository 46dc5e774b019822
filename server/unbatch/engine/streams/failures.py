"""What becomes of the streams whose states were lost to a failed step, or with their worker.

No stream goes on from a state that a failed step may have changed. One whose caller has heard nothing yet
is started again, and runs alone until it is past the step that failed. The others end in an error.
"""

import math
from collections.abc import Collection

from unbatch.core.rendezvous import new_id
from unbatch.engine.blame import error_for
from unbatch.engine.open_requests import OpenRequests
from unbatch.models.settings import ModelSettings
from unbatch.scheduling.seats import Stream
from unbatch.scheduling.stream_queue import StreamQueue
from unbatch.workers.messages import Cause, Failure

_WARY_S = 10.0
_SEATS_DOUBLE_AFTER_S = 30.0
_CRASHES_TO_BLAME = 2  # a worker may also die for reasons of its own


class StreamFailures:
    def __init__(
        self, model_name: str, settings: ModelSettings, queue: StreamQueue, open_requests: OpenRequests
    ) -> None:
        self._model_name = model_name
        self._settings = settings
        self._queue = queue
        self._open = open_requests
        self._wary_until = -math.inf
        self._seats_that_fitted = settings.max_rows
        self._ran_out_at = 0.0  # of memory

    def seat_count(self, now: float) -> int:
        """How many streams a worker may step at once. It halves when memory runs out, and then grows back."""
        most = self._settings.max_rows
        doublings = min(int((now - self._ran_out_at) / _SEATS_DOUBLE_AFTER_S), most.bit_length())
        return min(self._seats_that_fitted << doublings, most)

    def is_wary(self, now: float) -> bool:
        """Whether newcomers take their first step alone, because a request has just failed in its own."""
        return now < self._wary_until

    def on_failed_step(self, streams: Collection[Stream], failure: Failure, now: float) -> None:
        if failure.lacked_memory and len(streams) > 1:
            self._seats_that_fitted, self._ran_out_at = len(streams) // 2, now
        for stream in streams:
            stream.crashes += failure.lost_worker
            if stream.id in failure.rows:
                self._fail(stream, failure.rows[stream.id], ran_alone=True)
            elif len(streams) > 1 or (failure.lost_worker and stream.crashes < _CRASHES_TO_BLAME):
                stream.steps_alone = max(stream.steps_alone, stream.chunk_count + 1)
                self._restart(stream, failure, ran_alone=len(streams) == 1)
            else:
                self._wary_until = self._wary_until if stream.chunk_count else now + _WARY_S
                self._fail(stream, failure, ran_alone=True)

    def on_worker_lost(self, streams: Collection[Stream]) -> None:
        """Restarts the streams that a lost worker held between their steps."""
        for stream in streams:
            self._restart(stream, Failure(Cause.CRASHED, "The worker that held it ended."), ran_alone=False)

    def _restart(self, stream: Stream, failure: Failure, *, ran_alone: bool) -> None:
        """Queues a stream to start again, or fails it if it may not run twice."""
        has_sent = stream.job.is_streamed and stream.chunk_count
        if has_sent or (stream.started_at and not self._settings.isolate_failures):
            self._fail(stream, failure, ran_alone=ran_alone)
        else:
            self._queue.restarts.append(Stream(new_id(), stream.job, stream.steps_alone, stream.crashes))

    def _fail(self, stream: Stream, failure: Failure, *, ran_alone: bool) -> None:
        if (job := stream.job).id in self._open.jobs:
            self._open.fail(job.id, error_for(job.request, failure, self._model_name, ran_alone=ran_alone))
