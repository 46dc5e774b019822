"""What keeping state costs: 1,000 sequences, beside the same model without state."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import orjson

from benchmarks.harness.environments import ROOT
from benchmarks.harness.process import ServerProcess, free_port
from benchmarks.harness.report import Figures, Report, argument_parser, number
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import Post
from benchmarks.harness.wrk import RequestPool, run_wrk, warm_up
from benchmarks.pipelines import row
from benchmarks.servers.recurrent import FEATURES
from benchmarks.streams import unbatch_command

CASES = ("gru", "running")

_IDS = range(1, 1001)
_CONNECTIONS = 128
_LEAST_SHARE = 0.8
_random = np.random.default_rng(0)


def post(model: str, **parameters: object) -> Post:
    values = _random.normal(size=FEATURES).round(4).tolist()
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, FEATURES], "data": values}]}
    return Post(
        f"/v2/models/{model}/infer", orjson.dumps(body | ({"parameters": parameters} if parameters else {}))
    )


@contextmanager
def serving(model: str) -> Iterator[Callable[[float], Figures]]:
    """Gives what loads the server for so many seconds."""
    port, has_state = free_port(), model in CASES
    command = unbatch_command(sys.executable, f"benchmarks.servers.recurrent:{model}", port)
    starts = [post(model, sequence_id=id, sequence_start=True) for id in _IDS] if has_state else [post(model)]
    pool = RequestPool(
        post(model, sequence_id=id, sequence_start=False, sequence_end=False) if has_state else post(model)
        for id in itertools.cycle(_IDS)
    )
    with ServerProcess(command, {**os.environ, "PYTHONPATH": str(ROOT)}, port, starts[0]):
        for start in starts:
            start.send(port)
        warm_up(port, pool, _CONNECTIONS)
        yield partial(run_wrk, port, pool, _CONNECTIONS)


def compare(report: Report, model: str) -> dict[str, str]:
    with serving(model) as with_state, serving(f"{model}_stateless") as without:
        loads = {"with state": with_state, "without": without}
        kept, twin = in_rounds(report, model, loads, lambda name, seconds: loads[name](seconds)).values()
    share = kept["per_s"] / twin["per_s"]
    measured = f"{number(kept['per_s'])} / {number(twin['per_s'])} req/s = {share:.0%}"
    return row(model, measured, f"{_LEAST_SHARE:.0%}", share >= _LEAST_SHARE and not kept["errors"])


def main() -> None:
    report = Report("sequences", argument_parser(__doc__, CASES, seconds=1, rounds=9))
    report.describe([])
    report.table("With state / without", [compare(report, model) for model in report.arguments.cases])


if __name__ == "__main__":
    main()
