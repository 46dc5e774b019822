"""The whole check on a GPU: CuPy's tests, real faults and speed. It fails unless every claim is met."""

import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import psutil

from benchmarks.gpu import speed
from benchmarks.gpu.driver import first_gpu
from benchmarks.gpu.speed import Finding
from benchmarks.harness.environments import ROOT
from benchmarks.harness.report import Report

_FAULTS = "tests/system/test_cupy_faults.py"
# What pytest is given, by the claim that it shows.
TESTS = {
    "The backend and the operations work": [
        "tests/backends/test_contract.py",
        "tests/backends/test_cupy.py",
        "tests/ops/test_cupy.py",
    ],
    "An exception fails only its request": [_FAULTS, "-k", "ordinary_error"],
    "Out of memory: all are answered, and batches shrink": [_FAULTS, "-k", "device_memory"],
    "Illegal address: the others are answered, by a new worker": [_FAULTS, "-k", "illegal_address"],
}


def run_tests(claim: str, arguments: list[str]) -> Finding:
    """Met only if some tests ran and all passed. pytest itself would take a skipped test for a success."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results.xml"
        options = ["--quiet", "-rs", "--timeout=90", f"--junit-xml={results}"]
        status = subprocess.call([sys.executable, "-m", "pytest", *options, *arguments], cwd=ROOT)
        tests = ElementTree.parse(results).iter("testcase") if results.exists() else ()
    outcomes = Counter(map(_outcome, tests))
    measured = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()) or "no test ran"
    return Finding(claim, measured, status == 0 and set(outcomes) == {"passed"})


def _outcome(test: ElementTree.Element) -> str:
    tags = {child.tag for child in test}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def run_benchmark(report: Report, name: str) -> list[Finding]:
    try:
        return speed.run_case(report, name, "cupy")
    except Exception as error:  # the other cases can still be measured
        traceback.print_exc()
        return [
            Finding(
                f"{name.capitalize()}: runs, with right answers",
                f"{type(error).__name__}, shown above",
                False,
            )
        ]


def main() -> None:
    report, gpu = Report("gpu-check", speed.parser_of(__doc__)), first_gpu()
    speed.describe(report, str(gpu))
    findings = [run_tests(claim, arguments) for claim, arguments in TESTS.items()]
    for name in speed.CASES:
        is_chosen = name in report.arguments.cases
        findings += (
            run_benchmark(report, name) if is_chosen else [Finding(name.capitalize(), "not run", False)]
        )

    speed.conclude(report, str(gpu), findings)
    met = sum(finding.is_met for finding in findings)
    minutes = (time.time() - psutil.Process().create_time()) / 60  # this process also did the installing
    word = "PASSED" if met == len(findings) else "FAILED"
    print(f"\n{word}: {met} of {len(findings)} claims were met, in {minutes:.1f} minutes.")
    sys.exit(met < len(findings))


if __name__ == "__main__":
    main()
