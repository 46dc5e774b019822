"""What makes a load test fail."""

from collections.abc import Iterator

from unbatch_client.load.arguments import Options
from unbatch_client.load.results import WRONG_ANSWER, Results, Run


def failures(results: Results, options: Options) -> Iterator[str]:
    for run in results.runs:
        if wrong := run.errors_by_kind.get(WRONG_ANSWER):
            yield f"At {run.load}, {wrong:,} answers differed from the same input's answer alone."
    judged = results.runs
    if results.max_rate:
        # A search overloads the server on purpose, so only the rate that it settled on is judged.
        judged = [run for run in results.runs if run.load.rate == results.max_rate.rate]
        if not judged and not results.interrupted:
            yield f"No rate kept p{results.max_rate.percentile:g} within {results.deadline_ms:g} ms."
    for run in judged:
        for failure in _crossed_thresholds(run, options):
            yield f"At {run.load}, {failure}."


def _crossed_thresholds(run: Run, options: Options) -> Iterator[str]:
    if run.errors == run.requests:
        yield "no request succeeded"
        return
    upper_bounds = [
        ("--max-p50-ms", options.max_p50_ms, run.latency_ms.p50),
        ("--max-p99-ms", options.max_p99_ms, run.latency_ms.p99),
        ("--max-error-fraction", options.max_error_fraction, run.errors / run.requests),
    ]
    for flag, bound, measured in upper_bounds:
        if bound is not None and measured is not None and measured > bound:
            yield f"{measured:g} is above {flag} {bound:g}"
    lower_bounds = [
        ("--min-throughput", options.min_throughput, run.requests_per_second),
        ("--min-on-time-fraction", options.min_on_time_fraction, run.on_time_fraction),
    ]
    for flag, bound, measured in lower_bounds:
        if bound is not None and measured < bound:
            yield f"{measured:g} is below {flag} {bound:g}"
