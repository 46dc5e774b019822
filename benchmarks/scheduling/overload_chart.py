"""On-time answers against offered load, when callers hang up without stating a deadline."""

from benchmarks.harness.charts import draw_overload
from benchmarks.harness.contenders import PEERS, Contender, Unbatch
from benchmarks.harness.report import Report, progress
from benchmarks.harness.traffic import Traffic, random_arrivals
from benchmarks.scheduling.overload import PATIENCE_S, SLOW
from benchmarks.scheduling.sleeper import on_time_share, serve_sleeper

# Each peer is shown untuned, and with the best setting we found for this cost and this patience.
CHARTED_PEERS = {
    "triton": ("90 ms queue timeout", {"queue_timeout_ms": 90}),
    "mosec": ("queue of 8", {"max_queued": 8}),
}

_LOADS = (0.5, 1, 2, 8, 32)


def on_time_percent(contender: Contender, tuning: dict[str, int], load: float, seconds: float) -> float:
    with serve_sleeper(contender, SLOW, **tuning) as port:
        traffic = Traffic(port)
        request = bytes(contender.post("json", SLOW.row))
        calls = traffic.arrive(request, random_arrivals(load * SLOW.capacity_per_s, seconds), PATIENCE_S)
        traffic.run()
    percent = 100 * on_time_share(calls, SLOW, PATIENCE_S, seconds)
    progress(contender.name, {**tuning, "load": load, "on_time_percent": percent})
    return percent


def run(report: Report) -> None:
    lines: dict[str, tuple[Contender, dict[str, int]]] = {Unbatch.name: (Unbatch(), {})}
    for name in report.arguments.peers:
        peer, (description, tuning) = PEERS[name](), CHARTED_PEERS[name]
        lines |= {peer.name: (peer, {}), f"{peer.name}, {description}": (peer, tuning)}
    percents = {
        label: [on_time_percent(*line, load, report.arguments.seconds / 2) for load in _LOADS]
        for label, line in lines.items()
    }
    rows = [
        {"Server": label, **{f"{load}x": f"{value:.0f}%" for load, value in zip(_LOADS, values, strict=True)}}
        for label, values in percents.items()
    ]
    report.table(f"Answered within {PATIENCE_S} s, as a share of capacity, by offered load", rows)
    draw_overload(_LOADS, percents, report.chart_path("overload"))
