"""Soaks a server on loopback: python -m benchmarks.soak [--minutes 10]

The run is cut into five equal periods, each with the same faults. The exit status is 1 if any reply
is wrong or missing, or if memory, descriptors or throughput drift from the second period to the last.
"""

import argparse
import asyncio
import contextlib
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import uvloop

from benchmarks.soak.caller import Caller, Tally
from benchmarks.soak.chaos import Chaos, write_version
from tests.support.serving import ServerProcess

PERIODS = 5
CALLERS = 32
WORKERS = 2
MEMORY_CAP_BYTES = 3 * 2**30  # of each process's address space
_ROUND_S = 120  # two hangs and a stalled replacement take most of it
_NEIGHBOURS = Path(__file__).with_name("neighbours.py")
_LOG_TAIL_CHARS = 5000
_SAMPLE_GAP_S = 0.2
# Wide enough for a shared machine's noise, and for the process that large JSON starts and a kill ends.
_ALLOWED_CHANGE = {"answers_per_s": -0.2, "server_mib": 0.1, "worker_mib": 0.25, "descriptors": 0.2}


@dataclass
class Period:
    answers_per_s: float
    server_mib: float  # the least, which a leak raises. Memory stays high for a while after a large message.
    worker_mib: float  # the largest
    descriptors: float


def sample(server: ServerProcess) -> tuple[float, float, int]:
    process, worker_bytes = psutil.Process(server.process.pid), 0
    for worker in server.workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker_bytes = max(worker_bytes, worker.memory_info().rss)
    return process.memory_info().rss / 2**20, worker_bytes / 2**20, process.num_fds()


async def run_period(server: ServerProcess, chaos: Chaos, tally: Tally, period_s: float) -> Period:
    clock = asyncio.get_running_loop().time
    started_at, earlier_answers = clock(), tally.outcomes["answers"]
    rounds, samples = max(1, round(period_s / _ROUND_S)), []
    for done in range(1, rounds + 1):
        striking = asyncio.create_task(chaos.run_round(started_at + period_s * done / rounds))
        while not striking.done():
            samples.append(sample(server))
            await asyncio.wait([striking], timeout=_SAMPLE_GAP_S)
        striking.result()
    answers_per_s = (tally.outcomes["answers"] - earlier_answers) / (clock() - started_at)
    server_mib, worker_mib, descriptors = zip(*samples, strict=True)
    return Period(answers_per_s, min(server_mib), max(worker_mib), statistics.median(descriptors))


async def soak(server: ServerProcess, file: Path, tally: Tally, period_s: float, seed: int) -> list[Period]:
    chaos, done, periods = Chaos(server, file, tally, seed), asyncio.Event(), []
    async with asyncio.TaskGroup() as callers:
        for at in range(1, CALLERS + 1):
            callers.create_task(Caller(server.port, tally, seed + at).call_until(done))
        for at in range(1, PERIODS + 1):
            periods.append(period := await run_period(server, chaos, tally, period_s))
            figures = ", ".join(f"{name} {value:.0f}" for name, value in vars(period).items())
            print(f"{at}/{PERIODS}: {figures}, problems {len(tally.problems)}", file=sys.stderr)
        done.set()
    return periods


def drifts(second: Period, last: Period) -> Iterator[str]:
    for name, allowed in _ALLOWED_CHANGE.items():
        change = getattr(last, name) / getattr(second, name) - 1
        if change / allowed > 1:
            yield f"drift: {name} changed by {change:+.0%}"


def problems_at_the_end(server: ServerProcess) -> Iterator[str]:
    server.process.terminate()
    if code := server.process.wait(60):
        yield f"The server exited with code {code}."
    expected = (" failed on request", "The reload failed", "Loading took longer than")
    for line in server.log.splitlines():
        if " ERROR " in line and ("The server failed" in line or not any(text in line for text in expected)):
            yield f"The server logged: {line}"


def print_report(tally: Tally, periods: list[Period], period_s: float) -> None:
    print("| Period | Answers/s | Server (MiB) | Largest worker (MiB) | Descriptors |")
    print("|---|---:|---:|---:|---:|")
    for at in (1, PERIODS // 2, PERIODS - 1):
        figures = " | ".join(f"{value:,.0f}" for value in vars(periods[at]).values())
        print(f"| {at * period_s:g} to {(at + 1) * period_s:g} s | {figures} |")
    print(
        "\n{answers:,} right answers, {errors:,} expected errors and {hang-ups:,} hang-ups, through {kills} "
        "kills, {crashes} crashing requests, {reloads} reloads, {broken reloads} broken reloads and "
        "{troubles} troublesome callers. "
        "Wrong replies: {wrong}. Missing replies: {missing}.".format_map(tally.outcomes)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    period_s, tally = arguments.minutes * 60 / PERIODS, Tally()

    with tempfile.TemporaryDirectory() as folder:
        write_version(file := Path(folder) / "soak_model.py")
        command = ("prlimit", f"--as={MEMORY_CAP_BYTES}", sys.executable, "-m", "unbatch")
        with ServerProcess(
            file, _NEIGHBOURS, "--workers", WORKERS, command=command, env={"SOAK_FOLDER": folder}
        ) as server:
            try:
                periods = uvloop.run(soak(server, file, tally, period_s, arguments.seed))
            except Exception:
                print(f"The server's log ends:\n{server.log[-_LOG_TAIL_CHARS:]}", file=sys.stderr)
                raise
            problems = [*drifts(periods[1], periods[-1]), *problems_at_the_end(server)]
    print_report(tally, periods, period_s)
    for problem in problems[:20]:
        print(problem, file=sys.stderr)
    return int(bool(problems or tally.problems))


if __name__ == "__main__":
    sys.exit(main())
