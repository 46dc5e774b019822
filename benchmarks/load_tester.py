"""`unbatch load` against wrk: how fast it can go, and whether the two see the same latency."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.harness.contenders import Unbatch
from benchmarks.harness.launcher import launch
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import HOST, v2_post
from benchmarks.harness.wrk import RequestPool, run_wrk, warm_up
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import random_rows

MIN_RATE_RATIO = 0.5
MAX_MEDIAN_DIFFERENCE = 0.15
WARM_UP_S = 0.4
OURS, WRK = "unbatch load", "wrk"

_ROWS = 2**12
_SLEEP_2_MS = np.full((_ROWS, 2), [2, 0], np.float32)


@dataclass(frozen=True)
class Case:
    workload: str
    connections: int
    # Sent at a constant rate instead. It is below what wrk reaches, so no request waits for another.
    rate: int | None = None


CASES = {
    "tiny-64": Case("tiny", 64),
    "tiny-1": Case("tiny", 1),
    "sleep-16": Case("sleep", 16),
    "sleep-rate": Case("sleep", 1, rate=300),
}


def run_unbatch_load(port: int, case: Case, x: np.ndarray, seconds: float) -> Figures:
    load = f"--rate={case.rate} --arrivals=constant" if case.rate else f"--concurrency={case.connections}"
    flags = f"--model=model {load} --encoding=json --warmup={WARM_UP_S} --duration={seconds} --json=-"
    with tempfile.TemporaryDirectory() as folder:
        np.save(inputs := Path(folder) / "x.npy", x)
        command = [
            sys.executable,
            "-m",
            "unbatch",
            "load",
            f"{HOST}:{port}",
            f"--inputs={inputs}",
            *flags.split(),
        ]
        run = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {"per_s": run["requests_per_second"], "p50_ms": run["latency_ms"]["p50"], "errors": run["errors"]}


def compare(report: Report, name: str) -> dict[str, object]:
    case = CASES[name]
    x = _SLEEP_2_MS if case.workload == "sleep" else random_rows(case.workload, _ROWS)
    pool = RequestPool(v2_post("model", "json", row[None]) for row in x)
    with launch(Unbatch(), Setup(case.workload)) as server:

        def measure(tool: str, seconds: float) -> Figures:
            if tool == WRK:
                warm_up(server.port, pool, case.connections)
                return run_wrk(server.port, pool, case.connections, seconds)
            return run_unbatch_load(server.port, case, x, seconds)

        ours, wrk = in_rounds(report, name, (OURS, WRK), measure).values()
    rate_ratio, difference = ours["per_s"] / wrk["per_s"], ours["p50_ms"] / wrk["p50_ms"] - 1
    # At top speed the two send different rates, and medians at different rates say nothing.
    is_met = rate_ratio >= MIN_RATE_RATIO if name == "tiny-64" else abs(difference) <= MAX_MEDIAN_DIFFERENCE
    return {
        "Case": name,
        "req/s": f"{number(ours['per_s'])} / {number(wrk['per_s'])}",
        "Ratio": f"{rate_ratio:.2f}",
        "Median, ms": f"{number(ours['p50_ms'])} / {number(wrk['p50_ms'])}",
        "Difference": f"{difference:+.0%}",
        "Verdict": verdict(is_met and not ours["errors"] and not wrk["errors"]),
    }


def main() -> None:
    report = Report("load-tester", argument_parser(__doc__, CASES, seconds=2))
    report.describe([Unbatch()])
    report.table(
        f"{OURS} / {WRK}: at least {MIN_RATE_RATIO} of the rate on tiny-64, "
        f"and elsewhere a median within {MAX_MEDIAN_DIFFERENCE:.0%}",
        [compare(report, name) for name in report.arguments.cases],
    )


if __name__ == "__main__":
    main()
