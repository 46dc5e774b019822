"""What a Python program or a shell calls: the client, Engine, batch_function and `unbatch score`."""

import asyncio
import itertools
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import orjson
import tritonclient.http as triton

import unbatch
from benchmarks.harness.contenders import Unbatch
from benchmarks.harness.launcher import launch
from benchmarks.harness.report import Figures
from benchmarks.harness.trials import Turn
from benchmarks.harness.wire import HOST
from benchmarks.score import measure_score, save
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import WORKLOADS, random_rows
from benchmarks.streams import ticking
from benchmarks.wide.case import OURS, Case, Turns, callers_for
from benchmarks.wide.inputs import check_answer, random_request
from unbatch_client import Client

_POOL_ROWS = 16_000
_SCORED_ROWS = 200_000
_CHUNKS = 500
_BARE_SCORE = """
import sys, numpy, orjson

with open(sys.argv[1], "rb") as file, open(sys.argv[2], "wb") as output:
    if file.name.endswith(".csv"):
        x = numpy.loadtxt(file, numpy.float32, delimiter=",", skiprows=1)
    else:
        x = numpy.array([orjson.loads(line)["x"] for line in file], numpy.float32)
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    output.writelines(orjson.dumps({"y": y}, option=options) for y in x * 2 + 1)
"""


def _requests(workload: str, rows: int) -> Iterator[Any]:
    pool = [random_request(workload, rows) for _ in range(min(_POOL_ROWS // rows, 4096))]
    return itertools.cycle(pool if workload == "text" else list(np.array(pool, np.float32)))


def _rate(call: Callable[[], object], count: int, seconds: float) -> Figures:
    """Of one call after another, each of which counts for `count`."""
    calls, started_at = 0, time.perf_counter()
    while (elapsed_s := time.perf_counter() - started_at) < seconds:
        call()
        calls += 1
    return {"per_s": calls * count / elapsed_s}


def _in_a_loop(who: str, workload: str, rows: int, call: Callable[[Any], Any], count: int = 1) -> Turn:
    requests = _requests(workload, rows)
    check_answer(who, workload, x := next(requests), call(x))
    return partial(_rate, lambda: call(next(requests)), count)


def _in_tasks(
    runner: asyncio.Runner, who: str, workload: str, rows: int, call: Callable[[Any], Awaitable[Any]]
) -> Turn:
    requests = _requests(workload, rows)

    async def check() -> None:
        sent = list(itertools.islice(requests, 8))
        for x, answer in zip(sent, await asyncio.gather(*map(call, sent)), strict=True):
            check_answer(who, workload, x, answer)

    async def caller(until: float) -> int:
        calls = 0
        while time.perf_counter() < until:
            await call(next(requests))
            calls += 1
        return calls

    async def take_turn(seconds: float) -> Figures:
        started_at = time.perf_counter()
        calls = await asyncio.gather(*(caller(started_at + seconds) for _ in range(callers_for(rows))))
        return {"per_s": sum(calls) / (time.perf_counter() - started_at)}

    runner.run(check())
    return lambda seconds: runner.run(take_turn(seconds))


@contextmanager
def _client(rows: int, map_options: dict[str, Any] | None = None) -> Iterator[Turns]:
    """Both clients call Unbatch. In place of `map`, tritonclient's user stacks 1,000 rows at a time."""
    is_map = map_options is not None
    with (
        launch(Unbatch(), Setup("tiny")) as server,
        Client(f"http://{HOST}:{server.port}") as client,
        closing(triton.InferenceServerClient(f"{HOST}:{server.port}")) as theirs,
    ):

        def their_infer(x: Any) -> Any:
            tensor = triton.InferInput("x", list(x.shape), "FP32").set_data_from_numpy(x)
            return theirs.infer("model", [tensor]).as_numpy("y")

        def our_map(x: Any) -> Any:
            return [result["y"] for result in client.map("model", list(x), **map_options or {})]

        def their_map(x: Any) -> Any:
            each = list(x)
            return [y for at in range(0, rows, 1000) for y in their_infer(np.stack(each[at : at + 1000]))]

        ours = our_map if is_map else lambda x: client.infer("model", {"x": x})["y"]
        calls = {OURS: ours, "tritonclient": their_map if is_map else their_infer}
        yield {who: _in_a_loop(who, "tiny", rows, call, rows if is_map else 1) for who, call in calls.items()}


@contextmanager
def _client_stream() -> Iterator[Turns]:
    with (
        ticking(None, Setup("trivial")) as server,
        Client(url := f"http://{HOST}:{server.port}") as client,
        httpx.Client(base_url=url, trust_env=False) as stock,
    ):

        def ours() -> list[int]:
            return [chunk["tick"] for chunk in client.stream("ticks", {"n": _CHUNKS})]

        def theirs() -> list[int]:
            body = {"instances": [_CHUNKS], "stream": True}
            with stock.stream("POST", "/v1/models/ticks:predict", json=body) as reply:
                return [orjson.loads(line[5:])["predictions"][0] for line in reply.iter_lines() if line]

        np.testing.assert_equal([ours(), theirs()], [list(range(_CHUNKS, 0, -1))] * 2)
        yield {OURS: partial(_rate, ours, _CHUNKS), "httpx": partial(_rate, theirs, _CHUNKS)}


def _compute(workload: str, x: Any) -> Any:
    return WORKLOADS[workload].build(np)(x)


@contextmanager
def _engine(workload: str, rows: int) -> Iterator[Turns]:
    """The other way to keep a function out of the caller's process is the standard library's pool."""
    inputs, outputs = WORKLOADS[workload].inputs, WORKLOADS[workload].outputs
    (output,) = outputs
    model = unbatch.model(inputs=inputs, outputs=outputs, name="model")(lambda x: _compute(workload, x))
    engine = unbatch.Engine(model)

    async def ours(x: Any) -> Any:
        return (await engine.infer({"x": x}))[output]

    with asyncio.Runner() as runner, ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        theirs = partial(runner.get_loop().run_in_executor, pool, _compute, workload)
        turns = {"A process pool": _in_tasks(runner, "The pool", workload, rows, theirs)}
        runner.run(engine.__aenter__())
        try:
            yield {OURS: _in_tasks(runner, OURS, workload, rows, ours), **turns}
        finally:
            runner.run(engine.__aexit__(None))


@contextmanager
def _batch_function(workload: str, rows: int) -> Iterator[Turns]:
    """A real model is put beside the bare function on full batches, and a trivial one beside a thread."""
    function = WORKLOADS[workload].build(np)
    ours = unbatch.batch_function(function, max_batch_size=64 * rows)
    with asyncio.Runner() as runner:
        turns = {OURS: _in_tasks(runner, OURS, workload, rows, ours)}
        if workload == "mlp":
            turns["The bare function"] = _in_a_loop("The function", workload, 64, function, count=64)
        else:
            in_thread = partial(asyncio.to_thread, function)
            turns["`asyncio.to_thread`"] = _in_tasks(runner, "The thread", workload, rows, in_thread)
        yield turns


@contextmanager
def _score(suffix: str) -> Iterator[Turns]:
    """Beside a script that loads the whole file, and calls the bare function. Both include their start."""
    x = random_rows("tiny", _SCORED_ROWS)
    with launch(Unbatch(), Setup("tiny")) as server, tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, f"rows.{suffix}"), x)
        command = [sys.executable, "-c", _BARE_SCORE, str(path), str(output := Path(folder, "bare.jsonl"))]
        yield {
            OURS: lambda _: measure_score(f"http://{HOST}:{server.port}", path, x),
            "The bare function": partial(_rate, partial(subprocess.run, command, check=True), len(x)),
        }
        check_answer("The script", "tiny", x[-1:], orjson.loads(output.read_bytes().splitlines()[-1])["y"])


CASES = {
    "infer-1": Case("`Client.infer`, one row, one caller", partial(_client, 1)),
    "infer-1000": Case("`Client.infer`, 1,000 rows, one caller", partial(_client, 1000)),
    "map": Case("`Client.map`, on its default of 64 rows a request", partial(_client, 8000, {}), "rows"),
    "map-1000": Case(
        "`Client.map`, 1,000 rows a request", partial(_client, 8000, {"rows_per_request": 1000}), "rows"
    ),
    "client-stream": Case(f"`Client.stream`, {_CHUNKS} chunks, one caller", _client_stream, "chunks"),
    "engine-1": Case("`Engine`, one row of numbers", partial(_engine, "tiny", 1)),
    "engine-1000": Case("`Engine`, 1,000 rows of numbers", partial(_engine, "tiny", 1000)),
    "engine-text": Case("`Engine`, one text", partial(_engine, "text", 1)),
    "function-1": Case("`batch_function`, one row of numbers", partial(_batch_function, "tiny", 1)),
    "function-1000": Case("`batch_function`, 1,000 rows", partial(_batch_function, "tiny", 1000)),
    "function-mlp": Case("`batch_function`, one row for `mlp`", partial(_batch_function, "mlp", 1)),
    "score-csv": Case("`unbatch score`, CSV", partial(_score, "csv"), "rows"),
    "score-jsonl": Case("`unbatch score`, JSON Lines", partial(_score, "jsonl"), "rows"),
}
