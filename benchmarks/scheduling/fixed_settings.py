"""Mean latency on the defaults, against the best fixed batch size and wait for each case.

One server holds a copy of the model for each setting of the grid. Each plausible setting is tried
briefly. The best two then run in rounds beside the defaults, all on the same arrivals.
"""

import itertools
import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.harness.contenders import MODEL_FILE, Unbatch
from benchmarks.harness.launcher import launch
from benchmarks.harness.report import Figures, Report, number, verdict
from benchmarks.harness.traffic import Traffic, random_arrivals
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import HOST
from benchmarks.scheduling.sleeper import Cost, count_errors
from benchmarks.servers.setup import Setup
from unbatch_client import Client


@dataclass(frozen=True)
class Load:
    callers: int = 0
    share_of_capacity: float = 0.0

    def __str__(self) -> str:
        return (
            f"{self.callers} looping" if self.callers else f"random, {self.share_of_capacity:.0%} of capacity"
        )


class Fixed(NamedTuple):
    max_batch_size: int
    batch_timeout_micros: int

    @property
    def model(self) -> str:
        return f"size{self.max_batch_size}-wait{self.batch_timeout_micros}"


COSTS = {"flat": Cost(10, 0.02), "mixed": Cost(2, 0.1), "linear": Cost(0.2, 0.5)}
LOADS = {
    **{str(callers): Load(callers=callers) for callers in (1, 8, 48, 256)},
    **{f"{percent}pc": Load(share_of_capacity=percent / 100) for percent in (30, 80)},
}

# The sizes include each number of callers and its half. Looping callers are best served either all
# together, after a wait long enough for them to return, or as groups that take turns with no wait.
_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64)
_WAITS_MICROS = (0, 300, 1000, 5000)
_GRID = [Fixed(*setting) for setting in itertools.product(_SIZES, _WAITS_MICROS)]
_FINALISTS = 2
_MAX_RATIO = 1.15


def could_be_best(setting: Fixed, cost: Cost, load: Load) -> bool:
    size, wait_micros = setting
    capacity_per_s = replace(cost, max_rows=size).capacity_per_s
    if wait_micros and (size == 1 or 3 * size <= load.callers):
        return False  # a full batch is always waiting, so this is the same as no wait
    if not load.callers:
        return capacity_per_s > load.share_of_capacity * cost.capacity_per_s
    # Small batches can gain by hiding the callers' round trip, but no more than the trip takes.
    all_together = replace(cost, max_rows=min(load.callers, cost.max_rows))
    longest_round_trip_s = 0.001 + 0.0001 * all_together.max_rows
    return size <= load.callers and (
        load.callers / capacity_per_s <= load.callers / all_together.capacity_per_s + longest_round_trip_s
    )


def measure(port: int, model: str, cost: Cost, load: Load, seconds: float) -> Figures:
    warm_up_s = 0.1 + 1.5 * load.callers / cost.capacity_per_s
    end = warm_up_s + seconds
    traffic, request = Traffic(port), cost.request(model)
    if load.callers:
        calls = traffic.loop(itertools.repeat(request), load.callers, end)
    else:
        calls = traffic.arrive(request, random_arrivals(load.share_of_capacity * cost.capacity_per_s, end))
    traffic.run()
    latencies_s = [call.latency_s for call in calls if call.ended_at >= warm_up_s]
    return {"mean_ms": 1000 * statistics.mean(latencies_s), "errors": count_errors(calls)}


def compare(port: int, default_model: str, cost: Cost, load: Load, report: Report) -> dict[str, object]:
    screened_ms = {
        setting: measure(port, setting.model, cost, load, report.arguments.seconds / 16)["mean_ms"]
        for setting in _GRID
        if could_be_best(setting, cost, load)
    }
    report.keep(f"{cost}, {load}, screened", {setting.model: ms for setting, ms in screened_ms.items()})
    finalists = sorted(screened_ms, key=screened_ms.__getitem__)[:_FINALISTS]
    results = in_rounds(
        report,
        f"{cost}, {load}",
        [default_model, *(setting.model for setting in finalists)],
        lambda model, seconds: measure(port, model, cost, load, seconds / 8),
    )
    best = min(finalists, key=lambda setting: results[setting.model]["mean_ms"])
    ours, best_ms = results[default_model], results[best.model]["mean_ms"]
    ratio = ours["mean_ms"] / best_ms
    return {
        "Batch cost": cost,
        "Callers": load,
        "Defaults, ms": number(ours["mean_ms"]),
        "Best fixed, ms": number(best_ms),
        "Its size and wait": f"{best.max_batch_size}, {best.batch_timeout_micros} µs",
        "Ratio": f"{ratio:.2f}",
        "Errors": ours["errors"],
        "Verdict": verdict(ratio <= _MAX_RATIO and not ours["errors"]),
    }


def run(report: Report) -> None:
    costs = {name: COSTS[name] for name in report.arguments.costs or COSTS}
    loads = [LOADS[name] for name in report.arguments.loads or LOADS]
    cases = list(itertools.product(costs.values(), loads))
    # The defaults learn a model's cost, so each cost has its own copy on them.
    copies: dict[str, dict[str, int]] = {name: {} for name in costs}
    copies |= {
        each.model: each._asdict() for each in _GRID if any(could_be_best(each, *case) for case in cases)
    }
    with TemporaryDirectory() as folder:
        config = Path(folder) / "unbatch.toml"
        config.write_text("".join(_toml_table(name, settings) for name, settings in copies.items()))
        with launch(Unbatch(arguments=[f"--config={config}"]), Setup("sleep")) as server:
            # The server answers as soon as one of its models has loaded.
            with Client(f"http://{HOST}:{server.port}") as client:
                client.wait_until_ready()
            rows = [
                compare(server.port, name, cost, load, report)
                for name, cost in costs.items()
                for load in loads
            ]
    report.table(f"Mean latency: at most {_MAX_RATIO} times the best fixed setting, with no errors", rows)


def _toml_table(name: str, settings: dict[str, int]) -> str:
    lines = [
        f"[models.{name}]",
        f"target = '{MODEL_FILE}'",
        *(f"{key} = {value}" for key, value in settings.items()),
    ]
    return "\n".join(lines) + "\n"
