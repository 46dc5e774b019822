"""The figures of one run. It has no clock: times are passed in.

Every request ends here exactly once, as an answer or as an error. Latency covers the answers and the
requests that ran out of time, which count for as long as they had waited: leaving those out would
hide a stall. Quick refusals are left out, since they would flatter it.
"""

import re
from collections import Counter

from unbatch_client.load.distribution import Distribution
from unbatch_client.load.limits import generator_limit
from unbatch_client.load.results import WRONG_ANSWER, Load, Run, StreamFigures
from unbatch_client.load.streams import ChunkTimes
from unbatch_client.load.timeline import Timeline
from unbatch_client.load.workload import Workload
from unbatch_client.replies import ERRORS_BY_STATUS, read_error, read_server_timing
from unbatch_client.transport.messages import Reply

_KINDS_BY_STATUS = {
    status: re.sub(r"\B([A-Z])", r"_\1", error.__name__).lower() for status, error in ERRORS_BY_STATUS.items()
}


class Recorder:
    def __init__(self, workload: Workload, deadline_ms: float) -> None:
        self._row_counts = workload.row_counts
        self._verifier = workload.verifier
        self._deadline_ms = deadline_ms
        self._is_streamed = workload.is_streamed
        self.chunks = ChunkTimes()
        self.timeline = Timeline()
        self.send_lag = Distribution()
        self.waited_for_connection = 0
        self.errors = Counter[str]()
        self._error_examples: dict[str, str] = {}
        self._latency, self._queue, self._compute = Distribution(), Distribution(), Distribution()
        self._batch_sizes = Counter[int]()
        self._answers = self._on_time = self._rows = 0
        self._elsewhere_ms = 0.0
        self._window_s = 0.0
        self._per_second = (0.0, 0.0, 0.0)
        self._chunks_per_second = 0.0

    @property
    def misses(self) -> int:
        """The requests so far that were late or failed."""
        return self._answers - self._on_time + self.errors.total()

    def reply(
        self, sample: int, reply: Reply, latency_ms: float, first_chunk_ms: float | None = None
    ) -> None:
        """A stream is on time if its first chunk was."""
        if reply.status != 200:
            kind = _KINDS_BY_STATUS.get(reply.status) or f"http_{reply.status}"
            example = self._error_examples.get(kind) or str(read_error(reply.status, reply.body))
            self.error(kind, example, waited_ms=latency_ms if reply.status == 504 else None)
        elif self._verifier and not self._verifier.is_right(sample, reply):
            example = self._error_examples.get(WRONG_ANSWER) or self._verifier.explain(sample, reply)
            self.error(WRONG_ANSWER, example, waited_ms=latency_ms)
        else:
            self._on_time += (first_chunk_ms or latency_ms) <= self._deadline_ms
            self._answer(sample, reply, latency_ms)

    def error(self, kind: str, example: str, *, waited_ms: float | None = None, count: int = 1) -> None:
        self.errors[kind] += count
        self.timeline.errors += count
        self._error_examples.setdefault(kind, example)
        if waited_ms is not None:
            self._latency.add(waited_ms)
            self.timeline.latencies_ms.append(waited_ms)

    def close_window(self, elapsed_s: float) -> None:
        """Fixes the throughput. A backlog that is answered after the load has ended mustn't raise it."""
        self._window_s = elapsed_s
        self._per_second = (self._answers / elapsed_s, self._rows / elapsed_s, self._on_time / elapsed_s)
        self._chunks_per_second = self.chunks.count / elapsed_s

    def summary(self, load: Load, busy_fraction: float) -> Run:
        requests = self._answers + self.errors.total()
        timed = self._batch_sizes.total()
        answers_per_second, rows_per_second, on_time_per_second = self._per_second
        run = Run(
            load=load,
            duration_s=round(self._window_s, 3),
            requests=requests,
            requests_per_second=round(answers_per_second, 2),
            rows_per_second=round(rows_per_second, 2),
            on_time_per_second=round(on_time_per_second, 2),
            on_time_fraction=self._on_time / max(requests, 1),
            latency_ms=self._latency.spread(),
            errors=self.errors.total(),
            errors_by_kind=dict(self.errors.most_common()),
            error_examples=self._error_examples,
            queue_ms=self._queue.spread(),
            compute_ms=self._compute.spread(),
            mean_elsewhere_ms=round(self._elsewhere_ms / timed, 3) if timed else None,
            requests_by_batch_size=dict(sorted(self._batch_sizes.items())),
            generator_limit=None,
            generator_busy_fraction=round(busy_fraction, 3),
            send_lag_ms=self.send_lag.spread(),
            waited_for_connection=self.waited_for_connection,
            latency_percentiles_ms=self._latency.curve(),
            timeline=self.timeline.moments,
        )
        if self._is_streamed:
            run.stream = StreamFigures(
                chunks_per_second=round(self._chunks_per_second, 2),
                first_chunk_ms=self.chunks.first.spread(),
                chunk_gap_ms=self.chunks.gaps.spread(),
            )
        run.generator_limit = generator_limit(run)
        return run

    def _answer(self, sample: int, reply: Reply, latency_ms: float) -> None:
        self._answers += 1
        self._rows += self._row_counts[sample]
        self._latency.add(latency_ms)
        self.timeline.answers += 1
        self.timeline.latencies_ms.append(latency_ms)
        if timing := read_server_timing(reply.headers.get(b"server-timing", b"")):
            queue_ms, compute_ms, batch_size = timing
            self._queue.add(queue_ms)
            self._compute.add(compute_ms)
            self._elsewhere_ms += latency_ms - queue_ms - compute_ms
            self._batch_sizes[batch_size] += 1
