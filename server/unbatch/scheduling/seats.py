"""Which streams a worker holds, and which of them take its next step.

A stream that is running keeps its seat until it ends. One whose reader is behind gives its seat up, and
gets the next free one, ahead of any newcomer, once its reader has caught up.
"""

from collections.abc import Container, Iterable

import msgspec

from unbatch.models.chunks import Chunk
from unbatch.scheduling.job import Job

_LEAST_PAUSED = 16  # that a worker may hold, however small its batches


class StreamJob(Job):
    is_streamed: bool = False  # or else its caller waits for the whole reply
    is_paused: bool = False  # its reader is behind


class Stream(msgspec.Struct, gc=False, eq=False):
    """One row's run through the model. If the row is started again, that is another stream."""

    id: int
    job: StreamJob  # a request of one row, or one row of a larger one
    steps_alone: int = 0  # it takes this many of its first steps by itself, as it may make them fail
    crashes: int = 0  # workers that died during a step of this row's
    started_at: float = 0.0  # when it was sent to its worker, or 0
    chunk_count: int = 0
    last_chunk_at: float = 0.0
    running_s: float = 0.0  # in its steps, which leaves out any pauses
    # For a whole reply.
    chunks: list[Chunk] = []
    chunk_bytes: int = 0


class Seats:
    def __init__(self) -> None:
        self.streams: dict[int, Stream] = {}  # by id, in the order of their claim to a seat
        self.dropped: list[int] = []  # ids whose states the worker has yet to free
        self._active: list[Stream] = []
        self._paused: list[Stream] = []  # the latest to pause comes first
        self._last_step_was_alone = False

    def drop(self, stream: Stream) -> None:
        del self.streams[stream.id]
        self.dropped.append(stream.id)

    def review(self, open_ids: Container[int]) -> int:
        """Drops the streams whose requests have ended, and returns how many want a seat."""
        self._active, self._paused = [], []
        for stream in list(self.streams.values()):
            if stream.job.id not in open_ids:
                self.drop(stream)
            else:
                (self._paused if stream.job.is_paused else self._active).append(stream)
        return len(self._active)

    def excess_paused(self, seat_count: int) -> list[Stream]:
        """Paused streams keep their states, so their number is bounded. These have waited longest."""
        return self._paused[max(seat_count, _LEAST_PAUSED) :]

    def next_step(self, newcomers: Iterable[Stream], seat_count: int) -> list[Stream]:
        """Call `review` first. Streams that must run alone get every other step between them."""
        active = [*self._active, *newcomers]
        self.streams = {stream.id: stream for stream in (*active, *self._paused)}
        seated = active[:seat_count]
        together = [stream for stream in seated if stream.chunk_count >= stream.steps_alone]
        is_alone = len(together) < len(seated) and not (together and self._last_step_was_alone)
        self._last_step_was_alone = is_alone
        if is_alone:
            return [next(stream for stream in seated if stream.chunk_count < stream.steps_alone)]
        return together
