"""What an open live page costs a server that is at full load.

The page is in a real Chromium, which is suspended in every other turn. It shares the cores with the
server and wrk, so the server's own part, one report every two seconds, is timed too.
Turns can differ by more than the page costs, so read the throughput together with those figures.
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
from unbatch.workers.threads import usable_cores

_CONNECTIONS = 64
_MAX_COST = 0.02
_SETTLE_MS = 6000  # Chromium is busy with itself after it starts
_REPORTS = 5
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


def cpu_s(processes: list[psutil.Process]) -> float:
    return sum(
        float(each.cpu_times().user + each.cpu_times().system) for each in processes if each.is_running()
    )


def measure(report: Report, workload: str) -> dict[str, object]:
    contender, setup = Unbatch(), Setup(workload)
    pool = RequestPool(contender.posts(setup))
    with launch(contender, setup) as server, chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(f"http://{HOST}:{server.port}/ui")
        page.wait_for_selector("canvas")
        page.wait_for_timeout(_SETTLE_MS)
        warm_up(server.port, pool, _CONNECTIONS)
        descendants = psutil.Process().children(recursive=True)
        processes = [each for each in descendants if "chrom" in each.name()]

        def take_turn(state: str, seconds: float) -> Figures:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend() if state == "closed" else process.resume()
            earlier_s = cpu_s(processes)
            figures = run_wrk(server.port, pool, _CONNECTIONS, seconds)
            return {**figures, "browser_share": (cpu_s(processes) - earlier_s) / seconds / usable_cores()}

        closed, opened = in_rounds(report, workload, ("closed", "open"), take_turn).values()
        page.close()
        cost, errors = 1 - opened["per_s"] / closed["per_s"], closed["errors"] + opened["errors"]
        return {
            "Workload": workload,
            "No page, req/s": number(closed["per_s"]),
            "An open page, req/s": number(opened["per_s"]),
            "Cost": f"{cost:.1%}",
            "One report, ms": number(report_ms(server.port)),
            "Chromium's share of the cores": f"{opened['browser_share']:.1%}",
            "Verdict": verdict(cost < _MAX_COST and not errors),
        }


def main() -> None:
    report = Report("ui", argument_parser(__doc__, ["tiny", "mlp"], seconds=2, rounds=20))
    report.describe([Unbatch()])
    rows = [measure(report, workload) for workload in report.arguments.cases]
    report.table(f"{_CONNECTIONS} connections: an open page costs under {_MAX_COST:.0%}", rows)


if __name__ == "__main__":
    main()
