"""Rows a second through `unbatch score`, against `client.map` over records, and the command's peak memory.

The command's time includes its start, and reading and writing the files. `map` is given its records ready.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness.contenders import Unbatch
from benchmarks.harness.environments import ROOT
from benchmarks.harness.launcher import launch
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import HOST
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import random_rows

ROWS, FEWER_ROWS = 1_000_000, 250_000
MIN_RATIO = 5
CASES = ("csv", "jsonl", "npy")

# A program of its own, so that it can run on another release of the client.
_MAP = """
import itertools, json, sys, time
from unbatch_client import Client

url, seconds, records = sys.argv[1], float(sys.argv[2]), json.load(sys.stdin)
with Client(url) as client:
    started_at = time.perf_counter()
    for count, _ in enumerate(client.map("model", itertools.cycle(records)), 1):
        if (elapsed_s := time.perf_counter() - started_at) > seconds:
            break
print(count / elapsed_s)
"""
# A process inherits its parent's peak memory, so the command reads its own from /proc.
_SCORE = """
import re, sys
from unbatch_client.score.cli import main

assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def run_python(program: str, client: Path, *arguments: object, given: str = "") -> float:
    command = [sys.executable, "-c", program, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(client)}
    return float(subprocess.check_output(command, input=given, env=environment, text=True))


def save(path: Path, x: np.ndarray) -> None:
    if path.suffix == ".npy":
        np.save(path, x)
    elif path.suffix == ".csv":
        header = ",".join(f"x_{at}" for at in range(x.shape[1]))
        np.savetxt(path, x, "%.6f", ",", header=header, comments="")
    else:
        np.savetxt(path, x, '{"x": [' + ", ".join(["%.6f"] * x.shape[1]) + "]}")


def measure_score(url: str, path: Path, x: np.ndarray) -> Figures:
    output = path.with_name("scored.jsonl")
    started_at = time.perf_counter()
    peak_kib = run_python(_SCORE, ROOT / "client", url, path, "--model=model", f"--output={output}")
    elapsed_s = time.perf_counter() - started_at
    lines = output.read_bytes().splitlines()
    assert len(lines) == len(x)
    np.testing.assert_allclose([json.loads(line)["y"] for line in lines[::97]], x[::97] * 2 + 1, atol=1e-5)
    return {"per_s": len(x) / elapsed_s, "peak_mb": peak_kib * 1024 / 1e6}


def main() -> None:
    parser = argument_parser(__doc__, CASES, seconds=2)
    parser.add_argument("--map-client", type=Path, default=ROOT / "client", help="Of another checkout.")
    report = Report("score", parser)
    report.describe([Unbatch()])
    x = random_rows("tiny", ROWS)
    records = json.dumps([{"x": row} for row in x[: 2**14].tolist()])

    def measure(url: str, path: Path, variant: str, seconds: float) -> Figures:
        if variant == "map":
            return {"per_s": run_python(_MAP, report.arguments.map_client, url, seconds, given=records)}
        return measure_score(url, path, x)

    rows = []
    with launch(Unbatch(), Setup("tiny")) as server, tempfile.TemporaryDirectory() as folder:
        url = f"http://{HOST}:{server.port}"
        for case in report.arguments.cases:
            save(path := Path(folder, f"rows.{case}"), x[:FEWER_ROWS])
            fewer = measure_score(url, path, x[:FEWER_ROWS])
            save(path, x)
            measured = in_rounds(report, case, ("score", "map"), partial(measure, url, path))
            ratio = measured["score"]["per_s"] / measured["map"]["per_s"]
            rows.append(
                {
                    "Input": case,
                    **{f"{variant}, rows/s": number(each["per_s"]) for variant, each in measured.items()},
                    "Ratio": number(ratio),
                    f"MB for {FEWER_ROWS:,} rows": number(fewer["peak_mb"]),
                    f"MB for {ROWS:,}": number(measured["score"]["peak_mb"]),
                    "Verdict": verdict(ratio >= MIN_RATIO),
                }
            )
    report.table(f"tiny, {ROWS:,} rows to JSON Lines: at least {MIN_RATIO} times map", rows)


if __name__ == "__main__":
    main()
