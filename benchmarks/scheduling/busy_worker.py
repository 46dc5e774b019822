"""How busy a worker is kept, when its model takes images and waits 5 ms a batch as a GPU would."""

import re
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.harness.contenders import Unbatch
from benchmarks.harness.launcher import check_answers, launch
from benchmarks.harness.report import Figures, Report, number, verdict
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import HOST
from benchmarks.harness.wrk import RequestPool, run_wrk
from benchmarks.servers.setup import Setup

_LEAST_BUSY_SHARE = 0.95
# Each is max_batch_size, and the connections. With many more of both, reading the images is the limit.
_LOADS = {"Batches of up to 8, 32 callers": (8, 32), "Batches of up to 64, 16 callers": (64, 16)}


def _model_time_so_far(port: int) -> tuple[float, float]:
    """The seconds that the model itself has counted, and the time now."""
    with urllib.request.urlopen(f"http://{HOST}:{port}/metrics") as reply:
        (seconds,) = re.findall(r"device_seconds_total\{\S* (.*)", reply.read().decode())
    return float(seconds), time.perf_counter()


def measure(port: int, pool: RequestPool, connections: int, _: str, seconds: float) -> Figures:
    """It is read in the middle of the load, so that its start and end don't count as idle time."""
    with ThreadPoolExecutor(1) as thread:
        load = thread.submit(run_wrk, port, pool, connections, 0.6 * seconds)
        time.sleep(0.1 * seconds)
        earlier_s, began_at = _model_time_so_far(port)
        time.sleep(0.4 * seconds)
        model_s, ended_at = _model_time_so_far(port)
    return {**load.result(), "busy_share": (model_s - earlier_s) / (ended_at - began_at)}


def run(report: Report) -> None:
    rows, ours = [], Unbatch()
    for name, (max_batch_size, connections) in _LOADS.items():
        setup = Setup("device", "binary", max_batch_size=max_batch_size)
        pool = RequestPool(ours.posts(setup))
        with launch(ours, setup) as server:
            check_answers(ours, setup, server)
            figures = in_rounds(report, name, [name], partial(measure, server.port, pool, connections))[name]
        rows.append(
            {
                "Load": name,
                "req/s": number(figures["per_s"]),
                "Busy": f"{figures['busy_share']:.1%}",
                "Verdict": verdict(figures["busy_share"] >= _LEAST_BUSY_SHARE and not figures["errors"]),
            }
        )
    report.table(f"A worker's time in its model: at least {_LEAST_BUSY_SHARE:.0%}", rows)
