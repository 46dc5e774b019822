"""Unbatch on its defaults beside Triton, mosec, LitServe and FastAPI, each on its best settings.

No two requests are alike. For a quick look at one case: --cases tiny --peers mosec
"""

from contextlib import ExitStack
from dataclasses import dataclass

from benchmarks.harness.charts import draw_bars
from benchmarks.harness.contenders import PEERS, Contender, Mosec, Unbatch
from benchmarks.harness.launcher import launch
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import at_its_best, in_rounds, only_sound, standing_by
from benchmarks.harness.wrk import RequestPool
from benchmarks.servers.setup import Setup


@dataclass(frozen=True)
class Case:
    setup: Setup
    connections: int = 64  # with none, it is start-up that is measured
    has_every_peer: bool = False  # or else only mosec, the fastest of them on small requests
    in_two_writes: bool = False


CASES = {
    "tiny": Case(Setup("tiny"), has_every_peer=True),
    "predict": Case(Setup("tiny", "predict")),
    "id": Case(Setup("tiny", "json-with-id")),
    "two-writes": Case(Setup("tiny"), in_two_writes=True),
    "digits": Case(Setup("digits")),
    "scalars": Case(Setup("scalars")),
    "records": Case(Setup("scalars", "predict")),
    "embeddings": Case(Setup("text", "embeddings")),
    "mlp-binary": Case(Setup("mlp", "binary"), has_every_peer=True),
    "mlp-json": Case(Setup("mlp"), has_every_peer=True),
    "mlp-predict": Case(Setup("mlp", "predict")),
    "image": Case(Setup("image", "binary"), connections=16, has_every_peer=True),
    "lone": Case(Setup("tiny"), connections=1, has_every_peer=True),
    "start": Case(Setup("tiny"), connections=0, has_every_peer=True),
}


@dataclass(frozen=True)
class Target:
    title: str
    case: str
    figure: str
    ratio: float = 1  # a floor for throughput, and a ceiling for any other figure
    rival: str | None = None  # by default the fastest peer in this case
    ceiling: float | None = None  # an absolute limit instead of the ratio
    is_charted: bool = True


TARGETS = [
    Target("tiny JSON, 64 connections, req/s", "tiny", "per_s", 2),
    Target("tiny JSON, 64 connections, p99 ms", "tiny", "p99_ms", is_charted=False),
    Target("tiny over :predict, req/s", "predict", "per_s", 2, is_charted=False),
    Target("tiny with an id and a deadline, req/s", "id", "per_s", 2, is_charted=False),
    Target("tiny, head and body in two writes, req/s", "two-writes", "per_s", 1.7, is_charted=False),
    Target("digits, two outputs, req/s", "digits", "per_s", 1.5, is_charted=False),
    Target("five scalar inputs, req/s", "scalars", "per_s", 1.5, is_charted=False),
    Target("five scalar inputs over :predict, req/s", "records", "per_s", 1.5, is_charted=False),
    Target("text over /v1/embeddings, req/s", "embeddings", "per_s", 1.5, is_charted=False),
    Target("mlp binary, 64 connections, req/s", "mlp-binary", "per_s", 1.5),
    Target("mlp binary, 64 connections, p99 ms", "mlp-binary", "p99_ms", is_charted=False),
    Target("mlp JSON, 64 connections, req/s", "mlp-json", "per_s", 1.6),
    Target("mlp over :predict, req/s", "mlp-predict", "per_s", 1.6, is_charted=False),
    Target("image binary, 16 connections, req/s", "image", "per_s", 2.5),
    Target("tiny, one connection, median ms", "lone", "p50_ms"),
    Target("Start to first answer, s", "start", "startup_s", rival="mosec", ceiling=1),
    Target("PSS after the first answer, MB", "start", "pss_mb", rival="mosec", is_charted=False),
    Target("PSS after load, MB", "tiny", "pss_mb", rival="mosec", is_charted=False),
]


def measure(report: Report, label: str, contenders: dict[str, Contender]) -> dict[str, Figures]:
    case = CASES[label]
    if not case.connections:
        return in_rounds(
            report, label, contenders, lambda name, _: measure_start(contenders[name], case.setup)
        )
    with ExitStack() as stack:
        turns = {}
        for name, contender in contenders.items():
            pool = RequestPool(contender.posts(case.setup), case.in_two_writes)
            if name == Unbatch.name:  # whose stalls and errors all count
                turns[name] = stack.enter_context(standing_by(contender, case.setup, pool, case.connections))
            elif case.has_every_peer or name == Mosec.name:
                peer = at_its_best(report, label, contender, case.setup, pool, case.connections)
                turns[name] = only_sound(name, stack.enter_context(peer))
        return in_rounds(report, label, turns, lambda name, seconds: turns[name](seconds))


def measure_start(contender: Contender, setup: Setup) -> Figures:
    with launch(contender, setup) as server:
        return {"startup_s": server.startup_s, "pss_mb": server.pss_mb(), "errors": 0}


def without_failed_peers(servers: dict[str, Figures]) -> dict[str, Figures]:
    return {
        name: figures for name, figures in servers.items() if name == Unbatch.name or not figures["errors"]
    }


def judge(target: Target, measured: dict[str, Figures], columns: list[str]) -> dict[str, str]:
    servers = without_failed_peers(measured)
    ours = servers[Unbatch.name]
    peers = [name for name in servers if name != Unbatch.name]
    if target.rival:
        rival = target.rival
    elif target.figure == "p50_ms":
        rival = min(peers, key=lambda name: servers[name]["p50_ms"], default="")
    else:
        rival = max(peers, key=lambda name: servers[name]["per_s"], default="")
    ratio = ours[target.figure] / servers[rival][target.figure] if rival in servers else None
    if target.ceiling is not None:
        goal, is_met = f"under {target.ceiling}", ours[target.figure] < target.ceiling
    elif target.figure == "per_s":
        goal, is_met = f"at least {target.ratio}x", ratio is not None and ratio >= target.ratio
    else:
        goal, is_met = f"at most {target.ratio}x", ratio is not None and ratio <= target.ratio
    cells = dict.fromkeys(columns, "") | dict.fromkeys(measured, "failed")
    cells |= {name: _cell(figures, target.figure) for name, figures in servers.items()}
    if len(servers) < len(measured):
        outcome = "a peer failed"
    elif ratio is None and target.ceiling is None:
        outcome = "no peer was run"
    else:
        outcome = verdict(is_met and not ours["errors"])
    return {
        "Workload": target.title,
        **cells,
        "Ratio": "" if ratio is None else f"{ratio:.2f}x {rival}",
        "Target": goal,
        "Verdict": outcome,
    }


def _cell(figures: Figures, figure: str) -> str:
    return number(figures[figure]) + (f" ({figures['errors']:,.0f} errors)" if figures["errors"] else "")


def main() -> None:
    report = Report("compare", argument_parser(__doc__, CASES, seconds=0.4, rounds=15, peers=PEERS))
    contenders = [Unbatch(), *(PEERS[name]() for name in report.arguments.peers)]
    report.describe(contenders)
    by_name = {contender.name: contender for contender in contenders}
    results = {case: measure(report, case, by_name) for case in report.arguments.cases}
    targets = [target for target in TARGETS if target.case in results]
    report.table(
        f"{report.arguments.rounds} x {report.arguments.seconds} s",
        [judge(target, results[target.case], list(by_name)) for target in targets],
    )
    panels = {
        target.title: {
            name: figures[target.figure]
            for name, figures in without_failed_peers(results[target.case]).items()
        }
        for target in targets
        if target.is_charted
    }
    if panels:
        draw_bars(panels, report.chart_path("peers"))


if __name__ == "__main__":
    main()
