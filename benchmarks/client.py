"""Calls a second through the SDK, beside tritonclient, bare aiohttp and stock httpx.

All of them call the same Unbatch server, in short alternating turns.
"""

import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks.clients.callers import CALLERS, Callers
from benchmarks.clients.libraries import CLIENTS, SDK_TASKS, SDK_THREADS, Ports
from benchmarks.harness.contenders import Unbatch
from benchmarks.harness.launcher import launch
from benchmarks.harness.process import free_port
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import in_rounds
from benchmarks.servers.setup import Setup

MIN_RATIO = 1.5
# The workload of each case, and the rows in each of its requests.
CASES = {"tiny": ("tiny", 1), "1000-rows": ("tiny", 1000), "image": ("image", 1)}


class Server(Unbatch):
    venv = Path(sys.prefix)  # its memory is not measured, so it needs no environment of its own


def take_turn(ports: Ports, workload: str, rows: int, client: str, seconds: float) -> Figures:
    callers = Callers(workload, rows, seconds)
    CLIENTS[client](ports, callers)
    return callers.figures()


def measure(report: Report, case: str) -> None:
    workload, rows = CASES[case]
    grpc_port = free_port()
    # Cutting each large request into many batches would make the server the limit for every client.
    setup = Setup(workload, max_batch_size=max(Setup.max_batch_size, 4 * rows))
    with launch(Server(arguments=[f"--grpc-port={grpc_port}"]), setup) as server:
        ports = Ports(server.port, grpc_port)
        measured = in_rounds(report, case, CLIENTS, partial(take_turn, ports, workload, rows))
    best_triton = max(figures["per_s"] for name, figures in measured.items() if "tritonclient" in name)
    table = [
        {
            "Client": name,
            "Calls a second": number(figures["per_s"]),
            "Client's CPU for a call, µs": number(figures["cpu_micros"]),
            "Ratio to tritonclient's best": f"{figures['per_s'] / best_triton:.2f}",
            "Verdict": verdict(figures["per_s"] >= MIN_RATIO * best_triton)
            * (name in (SDK_TASKS, SDK_THREADS)),
        }
        for name, figures in measured.items()
    ]
    report.table(f"{case}, {CALLERS} callers: at least {MIN_RATIO} times tritonclient's best", table)


def main() -> None:
    report = Report("client", argument_parser(__doc__, CASES, seconds=0.5, rounds=5))
    report.describe([])
    print(", ".join(f"{name} {version(name)}" for name in ("tritonclient", "aiohttp", "httpx", "numpy")))
    for case in report.arguments.cases:
        measure(report, case)


if __name__ == "__main__":
    main()
