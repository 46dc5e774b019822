"""Closed-loop load that counts every request that it sends.

wrk abandons the requests in flight when its time is up. With batches that take a good part of a
second, that loses more than the tenth by which a server may trail the bare loop. wrk would also
need root to install.
"""

import io
import itertools
import multiprocessing
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stderr

from benchmarks.harness.process import ServerProcess
from benchmarks.harness.report import Figures
from benchmarks.harness.traffic import Traffic
from benchmarks.harness.trials import Turn
from benchmarks.harness.wire import Post
from unbatch.workers.threads import usable_cores

CONNECTIONS = 128  # two batches, so that one can gather while the other runs
_WARM_UP_S = 0.3


@contextmanager
def under_load(server: ServerProcess, posts: Iterable[Post]) -> Iterator[Turn]:
    """Warms the server up, and suspends it between its turns."""
    # One process can't outrun a server of small requests, but each takes up to a core.
    senders = 4 if usable_cores() >= 16 else 2 if usable_cores() >= 4 else 1
    requests = list(map(bytes, itertools.islice(posts, CONNECTIONS)))
    with ProcessPoolExecutor(senders, multiprocessing.get_context("spawn")) as pool:

        def take_turn(seconds: float) -> Figures:
            with server.resumed():
                shares = [
                    pool.submit(_send, server.port, requests[at::senders], seconds) for at in range(senders)
                ]
                starts, ends, answers, errors = zip(*(share.result() for share in shares), strict=True)
            return {"per_s": sum(answers) / (max(ends) - min(starts)), "errors": sum(errors)}

        take_turn(_WARM_UP_S)
        yield take_turn


def _send(port: int, requests: list[bytes], seconds: float) -> tuple[float, float, int, int]:
    """With a caller for each request. Gives when they started and ended, their answers and their errors."""
    traffic = Traffic(port)
    traffic.open_connections(len(requests))
    calls = traffic.loop(itertools.cycle(requests), len(requests), seconds)
    started_at = time.monotonic()  # the same clock in every process
    with redirect_stderr(io.StringIO()):  # it warns of late arrivals, and looping callers have no schedule
        traffic.run()
    answers = sum(call.status == 200 for call in calls)
    return started_at, started_at + max(call.ended_at for call in calls), answers, len(calls) - answers
