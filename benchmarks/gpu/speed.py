"""Two MLPs and a pipeline on CuPy: Unbatch beside a bare loop, itself without batching, and mosec.

With --backend numpy it needs no GPU, runs narrower layers, and says nothing about a GPU's speed.
"""

import argparse
import itertools
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.gpu.driver import first_gpu
from benchmarks.gpu.load import CONNECTIONS, under_load
from benchmarks.harness.contenders import Contender, Mosec, Unbatch, blas_threads
from benchmarks.harness.launcher import check_answers, launch
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.staged import launch_staged, staged_post
from benchmarks.harness.trials import Turn, in_rounds
from benchmarks.pipelines import photos
from benchmarks.servers.setup import Setup
from benchmarks.servers.stages import Staging
from unbatch.workers.threads import usable_cores

_BARE, _UNBATCHED = "the bare loop", "unbatched"
_OURS, _MOSEC = Unbatch(), Mosec()
_OURS.venv = _MOSEC.venv = Path(sys.prefix)


@dataclass(frozen=True)
class Case:
    description: str
    workload: str  # on NumPy, its "-small" form
    min_ratios: dict[str, float]  # of Unbatch to others
    decodes: bool = False


CASES = {
    "vector": Case("1,024 numbers through an MLP", "deep", {_UNBATCHED: 5, _MOSEC.name: 1}),
    # Only these are heavy enough that HTTP isn't the limit. One image is already 196 rows of work.
    "image": Case("each patch of a 602 KB image through an MLP", "patches", {_BARE: 0.9, _MOSEC.name: 1}),
    "pipeline": Case(
        "a JPEG decoded on the CPU, then the image's MLP",
        "patches",
        {_BARE: 0.9, _MOSEC.name: 1},
        decodes=True,
    ),
}


class Finding(NamedTuple):
    claim: str
    measured: str
    is_met: bool


def measure(report: Report, name: str, backend: str) -> dict[str, Figures]:
    """The figures of each run, with mosec at the better of its settings."""
    case = CASES[name]
    setup = Setup(case.workload if backend == "cupy" else f"{case.workload}-small", "binary", backend)
    # The HTTP process, the network's worker and the load each need a core.
    decoders = min(max(usable_cores() - 3, 1), 12) if case.decodes else 0
    servers = {_OURS.name: (_OURS, setup)}
    if _UNBATCHED in case.min_ratios:
        servers[_UNBATCHED] = _OURS, replace(setup, max_batch_size=1)
    tuned = {f"{_MOSEC.name} {tuning}": (_MOSEC, replace(setup, **tuning)) for tuning in _MOSEC.tunings}

    with ExitStack() as stack:
        turns = {run: stack.enter_context(serving(*how, decoders)) for run, how in (servers | tuned).items()}
        turns[_BARE] = lambda seconds: bare_loop(setup, decoders, seconds)
        results = in_rounds(report, name, turns, lambda run, seconds: turns[run](seconds))
    results[_MOSEC.name] = max(map(results.pop, tuned), key=lambda figures: figures["per_s"])
    return results


@contextmanager
def serving(contender: Contender, setup: Setup, decoders: int) -> Iterator[Turn]:
    """Starts a server and checks its answers. With decoders, it serves the pipeline."""
    with ExitStack() as stack:
        if decoders:
            peer, files = None if contender is _OURS else contender, photos(16)
            staging = Staging(
                "jpeg",
                network=setup.workload,
                backend=setup.backend,
                decoders=decoders,
                wait_ms=setup.wait_ms,
            )
            server = stack.enter_context(launch_staged(peer, staging, files[0]))
            posts = (staged_post(peer, file) for file in itertools.cycle(files))
        else:
            server = stack.enter_context(launch(contender, setup))
            check_answers(contender, setup, server)
            posts = contender.posts(setup)
        yield stack.enter_context(under_load(server, posts))


def bare_loop(setup: Setup, decoders: int, seconds: float) -> Figures:
    command = [sys.executable, "-m", "benchmarks.servers.bare_loop", str(seconds), str(decoders)]
    output = subprocess.check_output(command, env=_OURS.environment(setup) | blas_threads())
    return {"per_s": float(output), "errors": 0}


def judge(name: str, results: dict[str, Figures]) -> list[Finding]:
    """A comparison counts only if neither side failed a request."""
    findings, ours = [], results[_OURS.name]
    for run, least in CASES[name].min_ratios.items():
        theirs = results[run]
        if errors := ours["errors"] + theirs["errors"]:
            measured, is_met = f"{errors} requests failed", False
        else:
            ratio = ours["per_s"] / theirs["per_s"]
            measured, is_met = f"{ratio:.3g} times", ratio > least
        claim = f"ahead of {run}" if least == 1 else f"over {least:g} times {run}"
        findings.append(Finding(f"{name.capitalize()}: {claim}", measured, is_met))
    return findings


def run_case(report: Report, name: str, backend: str) -> list[Finding]:
    results = measure(report, name, backend)
    rows = [
        {"Run": run, "Rows a second": number(figures["per_s"]), "Errors": figures["errors"]}
        for run, figures in results.items()
    ]
    report.table(f"{name}: {CASES[name].description}, {CONNECTIONS} connections", rows)
    return judge(name, results)


def parser_of(description: str | None) -> argparse.ArgumentParser:
    return argument_parser(description, CASES, seconds=2, rounds=3)


def describe(report: Report, device: str) -> None:
    report.keep("device", device)
    print(f"{device}.")
    report.describe([_OURS, _MOSEC])


def conclude(report: Report, title: str, findings: list[Finding]) -> None:
    rows = [
        {"Claim": each.claim, "Measured": each.measured, "Verdict": verdict(each.is_met)} for each in findings
    ]
    report.table(title, rows)


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--backend", choices=["cupy", "numpy"], default="cupy", help="Default: cupy.")
    report = Report("gpu", parser)
    backend = report.arguments.backend
    device = str(first_gpu()) if backend == "cupy" else "NumPy with narrower layers, and no GPU"
    describe(report, device)
    conclude(
        report, device, [each for name in report.arguments.cases for each in run_case(report, name, backend)]
    )


if __name__ == "__main__":
    main()
