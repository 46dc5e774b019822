"""gRPC beside Triton's, and server-sent events beside mosec's, with the parts of their own benchmarks."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from benchmarks import grpc
from benchmarks.harness.contenders import Contender, Mosec, Triton, Unbatch
from benchmarks.harness.process import ServerProcess
from benchmarks.harness.report import Figures
from benchmarks.harness.stream_callers import read_streams
from benchmarks.servers.setup import Setup
from benchmarks.streams import tick_posts, ticking
from benchmarks.wide.case import OURS, Case, Turns, callers_for

_CALLERS = 64
_WARM_UP_S = 0.2


@contextmanager
def _over_grpc(rows: int) -> Iterator[Turns]:
    case, setup = grpc.Case("tiny", Triton.name, open_calls=callers_for(rows), rows=rows), Setup("tiny")
    with ExitStack() as stack:
        turns = {OURS: stack.enter_context(grpc.grpc_standing_by(OURS, Unbatch(), case, setup))}
        for tuning in Triton.tunings:
            name = f"{Triton.name}, {tuning['wait_ms']} ms wait"
            tuned = replace(setup, max_batch_size=max(rows, setup.max_batch_size), **tuning)
            turns[name] = stack.enter_context(grpc.grpc_standing_by(name, Triton(), case, tuned))
        yield turns


@contextmanager
def _as_events() -> Iterator[Turns]:
    lengths = random.Random(0).sample(range(5, 200), 100)

    def take_turn(peer: Contender | None, server: ServerProcess, seconds: float) -> Figures:
        with server.resumed():
            return read_streams(server.port, tick_posts(peer, lengths), _CALLERS, _WARM_UP_S, seconds)

    with ExitStack() as stack:
        turns: Turns = {}
        for name, peer in ((OURS, None), (f"{Mosec.name}, 1 ms wait", Mosec())):
            server = stack.enter_context(ticking(peer, Setup("trivial", wait_ms=1)))
            server.suspend()
            turns[name] = partial(take_turn, peer, server)
        yield turns


CASES = {
    "grpc-1": Case("gRPC, one row of numbers", partial(_over_grpc, 1)),
    "grpc-1000": Case("gRPC, 1,000 rows of numbers", partial(_over_grpc, 1000)),
    "streams": Case("Server-sent events, 5 to 200 in a stream", _as_events, "chunks"),
}
