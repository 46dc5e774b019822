"""What a load test found, and its JSON form.

Saved results must open in every later release. So a new field needs a default, and a field never
changes its name or meaning. Anything else takes a new FORMAT_VERSION and a conversion in `read`.
"""

from pathlib import Path
from typing import Any

import msgspec

from unbatch_client.load.errors import LoadError

FORMAT_VERSION = 1

# The kinds of error that change how a run is judged.
NOT_SENT = "not_sent"
WRONG_ANSWER = "wrong_answer"


class Spread(msgspec.Struct, kw_only=True):
    """A distribution of milliseconds. Every figure is None if nothing was measured."""

    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    p999: float | None = None
    max: float | None = None


class Moment(msgspec.Struct, kw_only=True):
    """The requests that ended in one slice of a run."""

    end_s: float
    requests_per_second: float
    errors_per_second: float
    p50_ms: float | None
    p99_ms: float | None


class Load(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    """Either a number of looping callers, or a rate of arrivals."""

    concurrency: int | None = None
    rate: float | None = None
    arrivals: str | None = None
    burst_size: int | None = None

    def __str__(self) -> str:
        if self.rate is not None:
            return f"{self.rate:,.10g}/s"
        return "1 caller" if self.concurrency == 1 else f"{self.concurrency} callers"


class StreamFigures(msgspec.Struct, kw_only=True):
    chunks_per_second: float
    first_chunk_ms: Spread
    chunk_gap_ms: Spread


class Run(msgspec.Struct, kw_only=True):
    load: Load
    duration_s: float
    requests: int
    requests_per_second: float
    rows_per_second: float
    on_time_per_second: float
    on_time_fraction: float
    latency_ms: Spread
    errors: int
    errors_by_kind: dict[str, int]
    error_examples: dict[str, str]
    queue_ms: Spread
    compute_ms: Spread
    mean_elsewhere_ms: float | None  # what queue and compute leave of an answer's latency
    requests_by_batch_size: dict[int, int]
    generator_limit: str | None
    generator_busy_fraction: float
    send_lag_ms: Spread
    waited_for_connection: int  # requests that found all of --max-connections in use
    latency_percentiles_ms: list[tuple[float, float]]
    timeline: list[Moment]
    stream: StreamFigures | None = None

    @property
    def mean_batch_size(self) -> float | None:
        """The size of the batch that the average request was in."""
        counts = self.requests_by_batch_size
        total = sum(counts.values())
        return sum(size * count for size, count in counts.items()) / total if total else None


class MaxRate(msgspec.Struct, kw_only=True):
    percentile: float
    rate: float | None  # None if no rate passed
    is_lower_bound: bool  # the search was cut short, or ended at the generator's limit


class Results(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    label: str
    url: str
    model: str
    started_at: str
    inputs: str
    encoding: str
    rows_per_request: int
    deadline_ms: float
    verified: bool
    streamed: bool = False
    interrupted: bool = False
    max_rate: MaxRate | None = None
    runs: list[Run]


def to_json(results: Results) -> str:
    document: dict[str, Any] = msgspec.to_builtins(results)
    if len(results.runs) == 1:
        # For scripts, which can then ask for `.latency_ms.p99`.
        curves = ("latency_percentiles_ms", "timeline")
        summary = {name: value for name, value in document["runs"][0].items() if name not in curves}
        document = summary | document
    return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"


class _Versioned(msgspec.Struct):
    format_version: int


def read(path: Path) -> Results:
    try:
        text = path.read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise LoadError(f"{path} has format {version}, which needs a later release of Unbatch.")
        return msgspec.json.decode(text, type=Results)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise LoadError(f"{path} is not a result saved by --json: {error}.") from None
