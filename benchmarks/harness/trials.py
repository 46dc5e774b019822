"""Measures servers in turn, so that a passing disturbance touches all of them alike."""

import math
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from http.client import HTTPException
from typing import TypeVar

from benchmarks.harness.contenders import Contender
from benchmarks.harness.launcher import check_answers, launch
from benchmarks.harness.process import ServerProcess
from benchmarks.harness.report import Figures, Report, progress
from benchmarks.harness.wire import Refused
from benchmarks.harness.wrk import NoAnswers, RequestPool, run_wrk, warm_up
from benchmarks.servers.setup import Setup

Variant = TypeVar("Variant", str, int)
Turn = Callable[[float], Figures]  # loads a server for so many seconds

_TUNING_ROUNDS = 2
_TUNING_SHARE = 0.4  # of a turn's usual length
_ATTEMPTS = 3
_STALL_S = 0.4  # Triton has been seen to stop for 0.5 s at a time
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {"errors": sum, "per_s": statistics.fmean}
_FAILED = {
    **dict.fromkeys(("per_s", "p50_ms", "p99_ms", "longest_silence_s", "pss_mb"), math.nan),
    "errors": 1,
}


def in_rounds(
    report: Report, label: str, variants: Iterable[Variant], measure: Callable[[Variant, float], Figures]
) -> dict[Variant, Figures]:
    """Calls `measure(variant, seconds)` for each variant in each round. Gives medians, but sums errors.

    A rate is the mean, as a machine that flips between two speeds would make its median jump between them.
    """
    rounds: dict[Variant, list[Figures]] = {variant: [] for variant in variants}
    for _ in range(report.arguments.rounds):
        for variant, measured in rounds.items():
            measured.append(measure(variant, report.arguments.seconds))
            progress(f"{label}, {variant}", measured[-1])
    report.keep(label, rounds)
    return {
        variant: {
            name: _SUMMARIES.get(name, statistics.median)([figures[name] for figures in measured])
            for name in measured[0]
        }
        for variant, measured in rounds.items()
    }


@contextmanager
def standing_by(contender: Contender, setup: Setup, pool: RequestPool, connections: int) -> Iterator[Turn]:
    """Starts, checks and warms up a server."""
    with launch(contender, setup) as server:
        check_answers(contender, setup, server)
        yield warmed_up(server, pool, connections)


def warmed_up(server: ServerProcess, pool: RequestPool, connections: int) -> Turn:
    """A server is suspended between its turns. Short turns close together meet the same machine."""
    warm_up(server.port, pool, connections)
    server.suspend()

    def take_turn(seconds: float) -> Figures:
        with server.resumed():
            pool.sample.send(server.port)
            speed = run_wrk(server.port, pool, connections, seconds)
            pool.sample.send(server.port)  # answered once it is through with what wrk abandoned
            return {**speed, "pss_mb": server.pss_mb()}

    return take_turn


@contextmanager
def at_its_best(
    report: Report, label: str, peer: Contender, setup: Setup, pool: RequestPool, connections: int
) -> Iterator[Turn]:
    """A peer standing by, on whichever of its tunings is fastest in a brief trial."""
    with ExitStack() as stack:
        turns = {
            str(tuning): _started_peer(
                stack, partial(standing_by, peer, replace(setup, **tuning), pool, connections)
            )
            for tuning in peer.tunings or [{}]
        }
        per_s = dict.fromkeys(turns, 0.0)
        if len(turns) > 1:
            for name in [*turns] * _TUNING_ROUNDS:
                figures = only_sound(peer.name, turns[name])(report.arguments.seconds * _TUNING_SHARE)
                per_s[name] += 0 if figures["errors"] else figures["per_s"] / _TUNING_ROUNDS
            report.keep(f"{label}, tunings of {peer.name}", per_s)
        yield turns[max(per_s, key=per_s.__getitem__)]


def _started_peer(stack: ExitStack, stand_by: Callable[[], AbstractContextManager[Turn]]) -> Turn:
    """mosec now and then answers nothing but 408 after its warm-up, and is then started again."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(Refused):
            return stack.enter_context(stand_by())
    return stack.enter_context(stand_by())


def only_sound(name: str, take_turn: Turn) -> Turn:
    """For a peer: a turn in which it stalls or fails is not its speed, so that turn is taken again.

    Once that has happened several times running, it is given no more load, and its figures are NaN.
    """
    failures = 0

    def take_sound_turn(seconds: float) -> Figures:
        nonlocal failures
        while failures < _ATTEMPTS:
            try:
                figures = take_turn(seconds)
            except (OSError, HTTPException, Refused, NoAnswers) as error:
                print(f"{name} stopped answering: {error!r}", file=sys.stderr)
            else:
                if not figures["errors"] and figures["longest_silence_s"] < _STALL_S:
                    failures = 0
                    return figures
                progress(f"{name} stalled or failed, so this turn is left out", figures)
            failures += 1
        return _FAILED

    return take_sound_turn
