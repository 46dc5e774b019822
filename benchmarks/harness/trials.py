"""Measures servers in turn, so that a passing disturbance touches all of them alike."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from benchmarks.harness.contenders import Contender
from benchmarks.harness.launcher import check_answers, launch
from benchmarks.harness.report import Figures, Report, progress
from benchmarks.harness.wrk import run_wrk, warm_up
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import random_rows

Variant = TypeVar("Variant", str, int)

_MIN_TUNING_S = 0.8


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


def trial(contender: Contender, setup: Setup, connections: int, seconds: float) -> Figures:
    """Starts the server afresh, checks it and loads it."""
    with launch(contender, setup) as server:
        start = {"startup_s": server.startup_s, "idle_pss_mb": server.pss_mb()}
        check_answers(contender, setup, server)
        post = contender.post(setup.wire, random_rows(setup.workload, 1))
        warm_up(server.port, post, connections)
        return {**run_wrk(server.port, post, connections, seconds), **start, "pss_mb": server.pss_mb()}


def tuned(report: Report, label: str, contender: Contender, setup: Setup, connections: int) -> Setup:
    """Tries each of a peer's tunings briefly, and keeps the fastest."""
    if not contender.tunings:
        return setup
    seconds = max(_MIN_TUNING_S, report.arguments.seconds / 3)
    tried = [
        (trial(contender, replace(setup, **tuning), connections, seconds)["per_s"], tuning)
        for tuning in contender.tunings
    ]
    report.keep(f"{label}, tunings of {contender.name}", tried)
    _, best = max(tried, key=lambda pair: pair[0])
    return replace(setup, **best)
