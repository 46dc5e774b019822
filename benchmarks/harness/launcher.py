"""Starts a contender on loopback, and checks its answers."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from benchmarks.harness.contenders import Contender
from benchmarks.harness.process import ServerProcess, free_port
from benchmarks.harness.wire import Post, read_numbers
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import WORKLOADS, named_inputs, random_rows

_CHECKED_ROWS = 8


@contextmanager
def launch(contender: Contender, setup: Setup, first_request: Post | None = None) -> Iterator[ServerProcess]:
    """For example, `with launch(Unbatch(), Setup("tiny")) as server`. The model is named "model"."""
    setup = replace(setup, port=free_port())
    first_request = first_request or contender.post(setup.wire, random_rows(setup.workload, 1))
    with (
        contender.command(setup) as command,
        ServerProcess(command, contender.environment(setup), setup.port, first_request) as server,
    ):
        yield server


def check_answers(contender: Contender, setup: Setup, server: ServerProcess) -> None:
    """Sends different rows at once, and raises unless each gets what NumPy gives it in float64."""
    posts = [
        contender.post(setup.wire, x)
        for x in np.split(random_rows(setup.workload, _CHECKED_ROWS), _CHECKED_ROWS)
    ]
    refuses_bursts = setup.max_queued or setup.queue_timeout_ms
    with ThreadPoolExecutor(1 if refuses_bursts else len(posts)) as threads:
        answers = list(threads.map(lambda post: read_numbers(setup.wire, post.send(server.port)), posts))
    np.testing.assert_allclose(
        answers, _right_answers(setup.workload), rtol=1e-4, atol=1e-4, err_msg=f"{contender.name} is wrong"
    )


@cache
def _right_answers(workload: str) -> Any:
    inputs = named_inputs(random_rows(workload, _CHECKED_ROWS)).values()
    precise = [each.astype(np.float64) if each.dtype == np.float32 else each for each in inputs]
    outputs = WORKLOADS[workload].build(np)(*precise)
    return np.column_stack(list(outputs.values()) if isinstance(outputs, dict) else [outputs])
