"""How Unbatch's costs grow with connections and with request size, and what metrics cost."""

import statistics
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import cache, partial

import httpx

from benchmarks.harness.contenders import Unbatch
from benchmarks.harness.launcher import check_answers, launch
from benchmarks.harness.process import ServerProcess, allow_many_connections
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import HOST, v2_post
from benchmarks.harness.wrk import RequestPool, run_wrk, warm_up
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import endless_rows

_TINY = Setup("tiny")
_MIN_SHARE_BY_CONNECTIONS = {64: 1.0, 640: 0.8, 6400: 0.6}
_IMAGES_PER_REQUEST = (1, 10, 100)
_MAX_GROWTH_PER_BYTE = 1.5
_MAX_METRICS_COST = 0.05
_METRICS_TURNS_PER_ROUND = 3


class Uncounted(Unbatch):
    def program(self) -> list[str]:
        return [self.python, "-m", "benchmarks.servers.uncounted"]


@cache
def _tiny_pool() -> RequestPool:
    return RequestPool(Unbatch().posts(_TINY))


@contextmanager
def repeating(action: Callable[[], object], interval_s: float) -> Iterator[None]:
    """Calls `action` from a thread while the block runs. Its failure is raised afterwards."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            action()
            stop.wait(interval_s)

    with ThreadPoolExecutor(1) as thread:
        repeats = thread.submit(repeat)
        try:
            yield
        finally:
            stop.set()
    repeats.result()


def measure_connections(server: ServerProcess, connections: int, seconds: float) -> Figures:
    warm_up(server.port, _tiny_pool(), 64)
    # A server that left most connections in the kernel's backlog would look fast, so they are counted.
    listener, open_files = server.processes()[0], []
    other_files = listener.num_fds() - len([each for each in listener.net_connections() if each.raddr])
    with repeating(lambda: open_files.append(listener.num_fds()), interval_s=0.25):
        speed = run_wrk(server.port, _tiny_pool(), connections, seconds)
    return {**speed, "accepted": statistics.median(open_files) - other_files}


def measure_size(images: int, seconds: float) -> Figures:
    pool = RequestPool(v2_post("model", "binary", x) for x in endless_rows("image", images))
    megabytes = len(pool.sample.body) / 1e6
    with launch(Unbatch(), _TINY) as server:  # one that has never held an image
        base_mb = server.pss_mb()
    with launch(Unbatch(), Setup("image", "binary")) as server:
        samples_mb: list[float] = []
        # Reading PSS slows the server, so it is done during the warm-up.
        with repeating(lambda: samples_mb.append(server.pss_mb()), interval_s=0.001):
            run_wrk(server.port, pool, 1, 1)
        speed = run_wrk(server.port, pool, 1, seconds)
        check_answers(Unbatch(), Setup("image", "binary"), server)
    return {
        "megabytes": megabytes,
        "ms_per_mb": speed["p50_ms"] / megabytes,
        "memory_per_byte": (max(samples_mb) - base_mb) / megabytes,
        "errors": speed["errors"],
    }


def measure_metrics(server: ServerProcess, is_scraped: bool, seconds: float) -> Figures:
    with httpx.Client(base_url=f"http://{HOST}:{server.port}", trust_env=False) as http:
        scraping = repeating(lambda: http.get("/metrics").raise_for_status(), interval_s=1)
        with scraping if is_scraped else nullcontext():
            return run_wrk(server.port, _tiny_pool(), 64, seconds)


def run_connections(report: Report) -> None:
    with launch(Unbatch(), _TINY) as server:
        check_answers(Unbatch(), _TINY, server)
        results = in_rounds(
            report, "connections", _MIN_SHARE_BY_CONNECTIONS, partial(measure_connections, server)
        )
    rows = []
    for connections, figures in results.items():
        share, min_share = figures["per_s"] / results[64]["per_s"], _MIN_SHARE_BY_CONNECTIONS[connections]
        all_served = figures["accepted"] >= 0.99 * connections and not figures["errors"]
        rows.append(
            {
                "Connections": f"{connections:,}",
                "Accepted by half time": number(figures["accepted"]),
                "req/s": number(figures["per_s"]),
                "p99 ms": number(figures["p99_ms"]),
                "Errors": figures["errors"],
                "Share": f"{share:.0%}",
                "Target": f"{min_share:.0%}",
                "Verdict": verdict(share >= min_share and all_served),
            }
        )
    report.table("tiny JSON: throughput as a share of that at 64 connections", rows)


def run_sizes(report: Report) -> None:
    results = in_rounds(report, "images", _IMAGES_PER_REQUEST, measure_size)
    rows = []
    for figures in results.values():
        time_ratio, memory_ratio = (
            figures[name] / results[1][name] for name in ("ms_per_mb", "memory_per_byte")
        )
        rows.append(
            {
                "Request, MB": f"{figures['megabytes']:.1f}",
                "Median ms per MB": f"{number(figures['ms_per_mb'])} ({time_ratio:.2f}x)",
                "Peak PSS added, per byte": f"{number(figures['memory_per_byte'])} ({memory_ratio:.2f}x)",
                "Errors": figures["errors"],
                "Verdict": verdict(
                    max(time_ratio, memory_ratio) <= _MAX_GROWTH_PER_BYTE and not figures["errors"]
                ),
            }
        )
    report.table(
        f"image binary, one connection: cost per byte at most {_MAX_GROWTH_PER_BYTE}x the first row's", rows
    )


def run_metrics(report: Report) -> None:
    seconds = report.arguments.seconds / _METRICS_TURNS_PER_ROUND
    with launch(Unbatch(), _TINY) as counting, launch(Uncounted(), _TINY) as not_counting:
        pairs = [
            (measure_metrics(counting, True, seconds), measure_metrics(not_counting, False, seconds))
            for _ in range(report.arguments.rounds * _METRICS_TURNS_PER_ROUND)
        ]
    report.keep("metrics", pairs)
    # The cost is smaller than the machine's drift, so it is taken within each pair of turns.
    cost = statistics.median(1 - counted["per_s"] / uncounted["per_s"] for counted, uncounted in pairs)
    errors = sum(counted["errors"] for counted, _ in pairs)
    row = {
        "Pairs of turns": len(pairs),
        "Median cost of counting, and of a scrape each second": f"{cost:.1%}",
        "Verdict": verdict(cost < _MAX_METRICS_COST and not errors),
    }
    report.table(f"tiny JSON, 64 connections: metrics cost under {_MAX_METRICS_COST:.0%}", [row])


CASES = {"connections": run_connections, "sizes": run_sizes, "metrics": run_metrics}


def main() -> None:
    report = Report("scaling", argument_parser(__doc__, CASES, seconds=3, rounds=7))
    report.describe([Unbatch()])
    allow_many_connections()
    for case in report.arguments.cases:
        CASES[case](report)


if __name__ == "__main__":
    main()
