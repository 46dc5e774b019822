"""A streaming model's open requests. It hands out each step's chunks, or gathers them into whole replies."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from unbatch.batching.assembly import Assembly
from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import select
from unbatch.core.rows import BatchIndex, take_rows
from unbatch.core.timing import Clock
from unbatch.engine.blame import error_for
from unbatch.engine.door import ChunkSink, Timing
from unbatch.engine.open_requests import OpenRequests
from unbatch.engine.stats import Stats
from unbatch.models.chunks import chunk_at, whole_outputs
from unbatch.models.request import Layout
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.queue import Queue
from unbatch.scheduling.seats import Stream, StreamJob
from unbatch.workers.messages import Stepped
from unbatch_client.errors import ModelError, TooLarge

_CHUNK_OVERHEAD_BYTES = 256  # the Python objects that hold one output of a chunk
_ONE_ROW = Layout(rows=1, is_single=False, sizes={}, key=None, extent=(), length=1, nbytes=0)


class OpenStreams(OpenRequests):
    def __init__(
        self, signature: Signature, settings: ModelSettings, queue: Queue, stats: Stats, clock: Clock
    ) -> None:
        super().__init__(signature, queue.remove, stats, clock)
        self._settings = settings

    def hand_out(self, streams: Mapping[int, Stream], stepped: Stepped, now: float) -> None:
        """`streams` took the step, and their chunks have been counted. Those who have left are skipped."""
        index_by_sink: defaultdict[ChunkSink, BatchIndex] = defaultdict(list)
        ends_by_sink: defaultdict[ChunkSink, dict[int, Timing]] = defaultdict(dict)
        open_jobs, max_chunks, gathered = self.jobs, self._settings.max_stream_chunks, []
        for row, id in enumerate(stepped.ids):
            stream = streams[id]
            job = stream.job
            if job.id not in open_jobs:
                continue
            if stream.chunk_count > max_chunks:
                self.fail(job.id, TooLarge(f"The stream was cut off at max_stream_chunks ({max_chunks})."))
            elif job.is_streamed:
                job.deadline = math.inf  # it covered the wait for the first chunk
                index_by_sink[job.sink].append((job.id, row, row + 1))
            else:
                self._gather(stream, stepped.outputs, row)
                gathered.append(stream)
        if gathered:
            self._bound_memory(gathered)
        for id in stepped.ended:
            job = streams[id].job
            if job.id in open_jobs and job.is_streamed:
                ends_by_sink[job.sink][job.id] = self._end(job, now)
            elif job.id in open_jobs:
                self._answer_gathered(streams[id], now)

        for sink in index_by_sink.keys() | ends_by_sink.keys():
            self._tell_chunks(sink, stepped, index_by_sink[sink], ends_by_sink[sink])
        for id, failure in stepped.failures.items():
            if (job := streams[id].job).id in open_jobs:
                self.fail(job.id, error_for(job.request, failure, self._signature.name, ran_alone=True))

    def _tell_chunks(
        self, sink: ChunkSink, stepped: Stepped, index: BatchIndex, ends: dict[int, Timing]
    ) -> None:
        signature = self._signature.chunk
        if index and signature.has_uniform_outputs:
            is_everyone = len(index) == len(stepped.ids)
            chunks, index = (
                (stepped.outputs, index) if is_everyone else select(signature, stepped.outputs, index)
            )
            sink.on_chunks(chunks, index, ends)
            return
        for id, start, end in index:
            row = {
                name: output[start:end]
                if isinstance(output, list)
                else take_rows(output, start, end, signature.outputs[name].batch_axis)
                for name, output in stepped.outputs.items()
            }
            assembly = Assembly(signature, _ONE_ROW)
            assembly.add(0, 1, row)
            sink.on_chunks(assembly.answer(), [(id, 0, 1)], {id: ends.pop(id)} if id in ends else {})
        if ends:
            sink.on_chunks({}, [], ends)

    def _end(self, job: StreamJob, now: float) -> Timing:
        del self.jobs[job.id]
        arrived_at = job.request.arrived_at
        timing = Timing(job.started_at - arrived_at, now - job.started_at, job.batch_size)
        self._stats.count_successes(1, now - arrived_at, timing)
        return timing

    def _gather(self, stream: Stream, outputs: Mapping[str, Any], row: int) -> None:
        stream.chunks.append(chunk := chunk_at(self._signature, outputs, row))
        for value in chunk.values():
            nbytes = len(value) if isinstance(value, str | bytes) else value.nbytes
            stream.chunk_bytes += nbytes + _CHUNK_OVERHEAD_BYTES

    def _bound_memory(self, gathered: list[Stream]) -> None:
        limit = self._settings.max_queued_bytes
        if sum([stream.chunk_bytes for stream in gathered]) > limit:
            largest = max(gathered, key=lambda stream: stream.chunk_bytes)
            message = f"The whole replies being gathered outgrew max_queued_bytes ({limit}). Stream this one."
            self.fail(largest.job.id, TooLarge(message))

    def _answer_gathered(self, stream: Stream, now: float) -> None:
        job, signature = stream.job, self._signature
        try:
            outputs = whole_outputs(signature, [stream.chunks])
        except ValueError as error:
            self.fail(job.id, ModelError(str(error)))
            return
        self.answer([job], Batch(signature, [job.request], ()), outputs, now)
