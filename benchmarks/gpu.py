"""Two float32 MLPs on CuPy: Unbatch beside a bare loop, itself without batching, and mosec.

With --backend numpy it needs no GPU, runs narrower layers, and says nothing about a GPU's speed.
"""

import re
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from benchmarks.harness.contenders import Contender, Mosec, Unbatch, blas_threads
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import at_its_best, in_rounds, standing_by
from benchmarks.harness.wrk import RequestPool
from benchmarks.servers.setup import Setup

_BARE, _UNBATCHED = "Bare loop", "Unbatch, max_batch_size 1"
_CONNECTIONS = 128  # two batches, so that one can gather while the other runs


@dataclass(frozen=True)
class Case:
    workloads: dict[str, str]  # by backend
    min_ratios: dict[str, float]  # of Unbatch to others


CASES = {
    "vector": Case({"cupy": "deep", "numpy": "deep-small"}, {_UNBATCHED: 5, Mosec.name: 1}),
    # Only this one is heavy enough that HTTP isn't the limit. One image is already 196 rows of work.
    "image": Case({"cupy": "patches", "numpy": "patches-small"}, {_BARE: 0.9, Mosec.name: 1}),
}
_DESCRIPTIONS = {
    "deep": "1,024 inputs, seven hidden layers of 4,096",
    "deep-small": "1,024 inputs, seven hidden layers of only 1,024",
    "patches": "602 KB images, seven hidden layers of 4,096 on each of 196 patches",
    "patches-small": "602 KB images, seven hidden layers of only 256 on each of 196 patches",
}


def find_gpu() -> tuple[str, str]:
    """Its name, and the CuPy package for its driver."""
    if not shutil.which("nvidia-smi"):
        raise SystemExit("There is no NVIDIA driver here. For the NumPy form, pass --backend numpy.")
    status = subprocess.check_output(["nvidia-smi", "--query"], text=True)
    name, cuda = (re.search(rf"{field}\s*: (.+)", status) for field in ("Product Name", "CUDA Version"))
    if not name or not cuda:
        raise SystemExit("nvidia-smi names no GPU. For the NumPy form, pass --backend numpy.")
    return f"{name[1]}, CUDA {cuda[1]}", f"cupy-cuda{cuda[1].partition('.')[0]}x[ctk]"


def bare_loop(contender: Contender, setup: Setup, seconds: float) -> Figures:
    command = [contender.python, "-m", "benchmarks.servers.bare_loop", str(seconds)]
    output = subprocess.check_output(command, env=contender.environment(setup) | blas_threads())
    return {"per_s": float(output), "errors": 0}


def run_case(report: Report, case: Case, ours: Unbatch, peers: list[Mosec]) -> None:
    backend = report.arguments.backend
    setup = Setup(case.workloads[backend], "binary", backend)
    pool = RequestPool(ours.posts(setup))
    servers = {
        ours.name: standing_by(ours, setup, pool, _CONNECTIONS),
        _UNBATCHED: standing_by(ours, replace(setup, max_batch_size=1), pool, _CONNECTIONS),
    }
    for peer in peers:
        pool = RequestPool(peer.posts(setup))
        servers[peer.name] = at_its_best(report, setup.workload, peer, setup, pool, _CONNECTIONS)

    with ExitStack() as stack:
        turns = {name: stack.enter_context(server) for name, server in servers.items()}
        turns[_BARE] = partial(bare_loop, ours, setup)
        results = in_rounds(report, setup.workload, turns, lambda name, seconds: turns[name](seconds))
    rows = []
    for name, figures in results.items():
        ratio, min_ratio = results[ours.name]["per_s"] / figures["per_s"], case.min_ratios.get(name)
        rows.append(
            {
                "Run": name,
                "Rows/s": number(figures["per_s"]),
                "Errors": figures["errors"],
                "Unbatch against it": f"{ratio:.2f}x",
                "Target": f"over {min_ratio}x" if min_ratio else "",
                "Verdict": verdict(
                    ratio > min_ratio and not results[ours.name]["errors"] and not figures["errors"]
                )
                if min_ratio
                else "",
            }
        )
    device = "CuPy" if backend == "cupy" else "NumPy, no GPU"
    report.table(f"{device}: {_DESCRIPTIONS[setup.workload]}, {_CONNECTIONS} connections", rows)


def main() -> None:
    parser = argument_parser(__doc__, CASES, seconds=4, rounds=5, peers=["mosec"])
    parser.add_argument("--backend", choices=["cupy", "numpy"], default="cupy")
    report = Report("gpu", parser)
    requirements = []
    if report.arguments.backend == "cupy":
        gpu, cupy_package = find_gpu()
        requirements.append(cupy_package)
        report.keep("gpu", gpu)
        print(f"{gpu}.")
    ours, peers = Unbatch(requirements), [Mosec(requirements) for _ in report.arguments.peers]
    report.describe([ours, *peers])
    for case in report.arguments.cases:
        run_case(report, CASES[case], ours, peers)


if __name__ == "__main__":
    main()
