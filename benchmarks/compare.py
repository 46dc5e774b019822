"""Unbatch on its defaults beside Triton, mosec, LitServe and FastAPI, each on its best settings."""

from dataclasses import dataclass

from benchmarks.harness.charts import draw_bars
from benchmarks.harness.contenders import PEERS, Contender, Unbatch
from benchmarks.harness.launcher import launch
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import in_rounds, in_turns, tuned
from benchmarks.servers.setup import Setup

CASES = {  # each with its connections
    "tiny": (Setup("tiny", "json"), 64),
    "mlp-binary": (Setup("mlp", "binary"), 64),
    "mlp-json": (Setup("mlp", "json"), 64),
    "image": (Setup("image", "binary"), 16),
    "lone": (Setup("tiny", "json"), 1),
    "start": (Setup("tiny", "json"), 0),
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
    Target("tiny JSON, 64 connections, req/s", "tiny", "per_s", 1.25),
    Target("tiny JSON, 64 connections, p99 ms", "tiny", "p99_ms", is_charted=False),
    Target("mlp binary, 64 connections, req/s", "mlp-binary", "per_s", 1.3),
    Target("mlp binary, 64 connections, p99 ms", "mlp-binary", "p99_ms", is_charted=False),
    Target("mlp JSON, 64 connections, req/s", "mlp-json", "per_s", 1.1),
    Target("image binary, 16 connections, req/s", "image", "per_s", 1.5),
    Target("tiny, one connection, median ms", "lone", "p50_ms"),
    Target("Start to first answer, s", "start", "startup_s", rival="mosec", ceiling=1),
    Target("PSS after the first answer, MB", "start", "pss_mb", rival="mosec", is_charted=False),
    Target("PSS after load, MB", "tiny", "pss_mb", rival="mosec", is_charted=False),
]


def measure(report: Report, case: str, contenders: dict[str, Contender]) -> dict[str, Figures]:
    setup, connections = CASES[case]
    if not connections:
        return in_rounds(report, case, contenders, lambda name, _: measure_start(contenders[name], setup))
    servers = {
        name: (each, tuned(report, case, each, setup, connections)) for name, each in contenders.items()
    }
    return in_turns(report, case, servers, connections)


def measure_start(contender: Contender, setup: Setup) -> Figures:
    with launch(contender, setup) as server:
        return {"startup_s": server.startup_s, "pss_mb": server.pss_mb(), "errors": 0}


def judge(target: Target, servers: dict[str, Figures]) -> dict[str, str]:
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
    return {
        "Workload": target.title,
        **{name: _cell(figures, target.figure) for name, figures in servers.items()},
        "Ratio": "" if ratio is None else f"{ratio:.2f}x {rival}",
        "Target": goal,
        "Verdict": verdict(is_met and not ours["errors"]) if ratio or target.ceiling else "no peer was run",
    }


def _cell(figures: Figures, figure: str) -> str:
    return number(figures[figure]) + (f" ({figures['errors']:,.0f} errors)" if figures["errors"] else "")


def main() -> None:
    report = Report("compare", argument_parser(__doc__, CASES, seconds=1, rounds=9, peers=PEERS))
    contenders = [Unbatch(), *(PEERS[name]() for name in report.arguments.peers)]
    report.describe(contenders)
    by_name = {contender.name: contender for contender in contenders}
    results = {case: measure(report, case, by_name) for case in report.arguments.cases}
    targets = [target for target in TARGETS if target.case in results]
    report.table(
        f"Medians of {report.arguments.rounds} x {report.arguments.seconds} s",
        [judge(target, results[target.case]) for target in targets],
    )
    panels = {
        target.title: {name: figures[target.figure] for name, figures in results[target.case].items()}
        for target in targets
        if target.is_charted
    }
    draw_bars(panels, report.chart_path("peers"))


if __name__ == "__main__":
    main()
