"""Calls a second through one shared client, against one shared stock httpx client.

Both encode and decode with the same codec, so the difference is in HTTP alone.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import httpx

from benchmarks.harness.contenders import Unbatch
from benchmarks.harness.launcher import launch
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import HOST
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import random_rows
from unbatch_client import AsyncClient, Client
from unbatch_client.replies import read_result
from unbatch_client.wire.codec import JSON_LENGTH_HEADER, encode_request

CALLERS = 64
MIN_RATIO = 5
OURS, STOCK = "unbatch_client", "stock httpx"

_INPUTS = itertools.cycle([{"x": row[None]} for row in random_rows("tiny", 2**14)])


def stock_request() -> dict[str, Any]:
    body, json_length = encode_request(next(_INPUTS))
    return {
        "url": "/v2/models/model/infer",
        "content": body,
        "headers": {JSON_LENGTH_HEADER: str(json_length)},
    }


def from_threads(call: Callable[[], object], seconds: float) -> Figures:
    def caller(_: int) -> int:
        calls = 0
        while time.perf_counter() - started_at < seconds:
            call()
            calls += 1
        return calls

    started_at = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as threads:
        calls = sum(threads.map(caller, range(CALLERS)))
    return {"per_s": calls / (time.perf_counter() - started_at)}


async def from_tasks(call: Callable[[], Awaitable[object]], seconds: float) -> Figures:
    calls = 0

    async def caller() -> None:
        nonlocal calls
        while time.perf_counter() - started_at < seconds:
            await call()
            calls += 1

    started_at = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return {"per_s": calls / (time.perf_counter() - started_at)}


def measure_threads(url: str, variant: str, seconds: float) -> Figures:
    if variant == OURS:
        with Client(url, retries=0) as client:
            return from_threads(lambda: client.infer("model", next(_INPUTS)), seconds)
    with httpx.Client(base_url=url, trust_env=False) as stock:
        return from_threads(lambda: read_result(stock.post(**stock_request()).raise_for_status()), seconds)


def measure_tasks(url: str, variant: str, seconds: float) -> Figures:
    async def measure() -> Figures:
        if variant == OURS:
            async with AsyncClient(url, retries=0) as client:
                return await from_tasks(lambda: client.infer("model", next(_INPUTS)), seconds)
        async with httpx.AsyncClient(base_url=url, trust_env=False) as stock:

            async def call() -> None:
                read_result((await stock.post(**stock_request())).raise_for_status())

            return await from_tasks(call, seconds)

    return asyncio.run(measure())


CASES = {"tasks": measure_tasks, "threads": measure_threads}


def main() -> None:
    report = Report("client", argument_parser(__doc__, CASES, seconds=2))
    report.describe([Unbatch()])
    rows = []
    with launch(Unbatch(), Setup("tiny")) as server:
        for case in report.arguments.cases:
            medians = in_rounds(
                report, case, (OURS, STOCK), partial(CASES[case], f"http://{HOST}:{server.port}")
            )
            ratio = medians[OURS]["per_s"] / medians[STOCK]["per_s"]
            rates = {f"{variant}, calls/s": number(figures["per_s"]) for variant, figures in medians.items()}
            rows.append(
                {"Callers": case, **rates, "Ratio": number(ratio), "Verdict": verdict(ratio >= MIN_RATIO)}
            )
    report.table(f"tiny binary, {CALLERS} callers: at least {MIN_RATIO} times stock httpx", rows)


if __name__ == "__main__":
    main()
