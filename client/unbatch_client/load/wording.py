"""Results in words and table cells, the same for the terminal and the report."""

from unbatch_client.load.results import WRONG_ANSWER, Moment, Results, Run

_COLUMNS = (
    "load",
    "req/s",
    "on time/s",
    "p50 ms",
    "p90 ms",
    "p99 ms",
    "max ms",
    "errors",
)
_BATCH_COLUMNS = ("batch", "queue ms", "compute ms")
_STREAM_COLUMNS = ("chunks/s", "first p50", "first p99", "gap p50", "gap p99")


def columns(results: Results) -> tuple[str, ...]:
    return _COLUMNS + (_STREAM_COLUMNS if results.streamed else _BATCH_COLUMNS)


def cells(run: Run) -> list[str]:
    latency, last_figures = run.latency_ms, [run.mean_batch_size, run.queue_ms.mean, run.compute_ms.mean]
    if run.stream:
        first, gap = run.stream.first_chunk_ms, run.stream.chunk_gap_ms
        last_figures = [run.stream.chunks_per_second, first.p50, first.p99, gap.p50, gap.p99]
    return [
        str(run.load),
        *map(figure, [run.requests_per_second, run.on_time_per_second]),
        *map(figure, [latency.p50, latency.p90, latency.p99, latency.max]),
        f"{run.errors:,}",
        *map(figure, last_figures),
    ]


def remarks(run: Run) -> list[str]:
    lines = [
        f"{count:,} {kind}: {run.error_examples.get(kind)}" for kind, count in run.errors_by_kind.items()
    ]
    if run.waited_for_connection:
        lines.append(
            f"{run.waited_for_connection:,} requests found all of --max-connections in use, and waited. "
            "Their latency includes that."
        )
    if run.generator_limit:
        lines.append(f"The generator, not the server, was the limit: {run.generator_limit}.")
    return lines


def moment_in_words(moment: Moment) -> str:
    return (
        f"{figure(moment.requests_per_second)} req/s, p50 {figure(moment.p50_ms)} ms, "
        f"p99 {figure(moment.p99_ms)} ms, {figure(moment.errors_per_second)} errors/s"
    )


def setup(results: Results) -> str:
    rows = f"{results.rows_per_request} row{'s' * (results.rows_per_request > 1)} each"
    return (
        f"{results.model} at {results.url}: {results.inputs}; {rows}, {results.encoding}; "
        f"{'streamed, on time with a first chunk' if results.streamed else 'on time'} "
        f"within {results.deadline_ms:g} ms"
    )


def conclusions(results: Results) -> list[str]:
    lines = []
    if results.interrupted:
        lines.append("Stopped early. The figures cover the time until then.")
    if (found := results.max_rate) and found.rate:
        at_least = "at least " if found.is_lower_bound else ""
        goal = f"p{found.percentile:g} within {results.deadline_ms:g} ms"
        lines.append(f"The highest rate with {goal} is {at_least}{figure(found.rate)} requests a second.")
    answers = sum(run.requests - run.errors for run in results.runs)
    if results.verified and not any(WRONG_ANSWER in run.errors_by_kind for run in results.runs):
        lines.append(f"All {answers:,} answers matched the same input's answer alone.")
    return lines


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def printable(text: str) -> str:
    """Servers and files supply some of this text, and mustn't be able to drive a terminal with it."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
