"""Measures servers in turn, so that a passing disturbance touches all of them alike."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TypeVar

from benchmarks.harness.contenders import Contender
from benchmarks.harness.launcher import check_answers, launch
from benchmarks.harness.report import Figures, Report, progress
from benchmarks.harness.wrk import run_wrk, warm_up
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import random_rows

Variant = TypeVar("Variant", str, int)

_TUNING_ROUNDS = 3


def in_rounds(
    report: Report, label: str, variants: Iterable[Variant], measure: Callable[[Variant, float], Figures]
) -> dict[Variant, Figures]:
    """Calls `measure(variant, seconds)` for each variant in each round. Gives medians, but sums errors."""
    rounds: dict[Variant, list[Figures]] = {variant: [] for variant in variants}
    for _ in range(report.arguments.rounds):
        for variant, measured in rounds.items():
            measured.append(measure(variant, report.arguments.seconds))
            progress(f"{label}, {variant}", measured[-1])
    report.keep(label, rounds)
    return {
        variant: {
            name: (sum if name == "errors" else statistics.median)([figures[name] for figures in measured])
            for name in measured[0]
        }
        for variant, measured in rounds.items()
    }


@contextmanager
def standing_by(contender: Contender, setup: Setup, connections: int) -> Iterator[Callable[[float], Figures]]:
    """Starts, checks and warms up a server. Gives a function that loads it for so many seconds.

    It is suspended between its turns. Turns that are short and close together meet the same machine.
    """
    with launch(contender, setup) as server:
        check_answers(contender, setup, server)
        post = contender.post(setup.wire, random_rows(setup.workload, 1))
        warm_up(server.port, post, connections)
        server.suspend()

        def take_turn(seconds: float) -> Figures:
            with server.resumed():
                post.send(server.port)
                speed = run_wrk(server.port, post, connections, seconds)
                post.send(server.port)  # answered once it is through with the requests that wrk abandoned
                return {**speed, "pss_mb": server.pss_mb()}

        yield take_turn


def in_turns(
    report: Report, label: str, servers: Mapping[str, tuple[Contender, Setup]], connections: int
) -> dict[str, Figures]:
    with ExitStack() as stack:
        turns = {name: stack.enter_context(standing_by(*each, connections)) for name, each in servers.items()}
        return in_rounds(report, label, turns, lambda name, seconds: turns[name](seconds))


def tuned(report: Report, label: str, contender: Contender, setup: Setup, connections: int) -> Setup:
    """Tries each of a peer's tunings briefly, and keeps the fastest."""
    if not contender.tunings:
        return setup
    setups = {str(tuning): replace(setup, **tuning) for tuning in contender.tunings}
    per_s = dict.fromkeys(setups, 0.0)
    with ExitStack() as stack:
        turns = {
            name: stack.enter_context(standing_by(contender, setups[name], connections)) for name in setups
        }
        for name in [*turns] * _TUNING_ROUNDS:
            per_s[name] += turns[name](report.arguments.seconds / 2)["per_s"] / _TUNING_ROUNDS
    report.keep(f"{label}, tunings of {contender.name}", per_s)
    return setups[max(per_s, key=per_s.__getitem__)]
