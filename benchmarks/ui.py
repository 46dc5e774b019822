"""What an open live page costs a server that is at full load.

The page is in a real Chromium, which is suspended in every other turn. It shares the cores with the
server and wrk, so the server's own part, a report each second, is timed too.
"""

import contextlib
import statistics
import time
from http.client import HTTPConnection

import psutil

from benchmarks.harness.browser import chromium
from benchmarks.harness.contenders import Unbatch
from benchmarks.harness.launcher import launch
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import HOST
from benchmarks.harness.wrk import RequestPool, run_wrk, warm_up
from benchmarks.servers.setup import Setup

_CONNECTIONS = 64
_MAX_COST = 0.02
_REPORTS = 7
_REPORT_GAP_S = 0.55  # so that each is made afresh


def report_ms(port: int) -> float:
    """The round trip, which is more than the server's event loop spends."""
    times_s = []
    with contextlib.closing(HTTPConnection(HOST, port)) as connection:
        for _ in range(_REPORTS):
            time.sleep(_REPORT_GAP_S)
            started_at = time.perf_counter()
            connection.request("GET", "/ui/report")
            connection.getresponse().read()
            times_s.append(time.perf_counter() - started_at)
    return 1e3 * statistics.median(times_s)


def measure(report: Report, workload: str) -> dict[str, object]:
    contender, setup = Unbatch(), Setup(workload)
    pool = RequestPool(contender.posts(setup))
    with launch(contender, setup) as server, chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(f"http://{HOST}:{server.port}/ui")
        page.wait_for_selector("canvas")
        warm_up(server.port, pool, _CONNECTIONS)
        descendants = psutil.Process().children(recursive=True)
        processes = [each for each in descendants if "chrom" in each.name()]

        def take_turn(state: str, seconds: float) -> Figures:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend() if state == "closed" else process.resume()
            return run_wrk(server.port, pool, _CONNECTIONS, seconds)

        closed, opened = in_rounds(report, workload, ("closed", "open"), take_turn).values()
        page.close()
        cost, errors = 1 - opened["per_s"] / closed["per_s"], closed["errors"] + opened["errors"]
        return {
            "Workload": workload,
            "No page, req/s": number(closed["per_s"]),
            "An open page, req/s": number(opened["per_s"]),
            "Cost": f"{cost:.1%}",
            "One report, ms": number(report_ms(server.port)),
            "Verdict": verdict(cost < _MAX_COST and not errors),
        }


def main() -> None:
    report = Report("ui", argument_parser(__doc__, ["tiny", "mlp"], seconds=2, rounds=30))
    report.describe([Unbatch()])
    rows = [measure(report, workload) for workload in report.arguments.cases]
    report.table(f"{_CONNECTIONS} connections: an open page costs under {_MAX_COST:.0%}", rows)


if __name__ == "__main__":
    main()
