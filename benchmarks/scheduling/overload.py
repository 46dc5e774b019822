"""More requests than the model can serve, from callers with deadlines, with patience, or with neither."""

import itertools
import statistics

from benchmarks.harness.contenders import Unbatch
from benchmarks.harness.report import Report, verdict
from benchmarks.harness.traffic import Call, Traffic, random_arrivals
from benchmarks.scheduling.sleeper import Cost, count_errors, on_time_share, serve_sleeper

SLOW = Cost(50, 0, max_rows=4)
PATIENCE_S = 0.2

_FLOOD_PER_S = 32 * SLOW.capacity_per_s


def run_deadlines(report: Report) -> None:
    seconds = report.arguments.seconds
    rows = []
    for cost, load in itertools.product((SLOW, Cost(10, 1, max_rows=16)), (1.2, 2, 10)):
        deadline_s = 4 * cost.full_batch_s
        with serve_sleeper(Unbatch(), cost) as port:
            traffic = Traffic(port)
            traffic.open_connections(round(load * cost.capacity_per_s * deadline_s))
            arrivals = random_arrivals(load * cost.capacity_per_s, seconds)
            calls = traffic.arrive(cost.request(deadline_s=deadline_s), arrivals)
            traffic.run()
        share = on_time_share(calls, cost, deadline_s, seconds)
        rows.append(
            {
                "Batch cost": f"{cost}, up to {cost.max_rows} rows",
                "Offered": f"{load}x capacity",
                "On time, of capacity": f"{share:.0%}",
                "Answered late": sum(call.status == 200 and call.latency_s > deadline_s for call in calls),
                "503": sum(call.status == 503 for call in calls),
                "504": sum(call.status == 504 for call in calls),
                "Verdict": verdict(share >= 0.9),
            }
        )
    report.table("Deadlines of four full batches: at least 90% of capacity on time", rows)


def run_hang_ups(report: Report) -> None:
    rows = []
    for case in (_impatient, _patient, _patient_amid_impatient):
        with serve_sleeper(Unbatch(), SLOW) as port:
            rows.append(case(port, report.arguments.seconds))
    report.table(f"No stated deadline; {SLOW} for a batch of up to {SLOW.max_rows}", rows)


def _impatient(port: int, seconds: float) -> dict[str, str]:
    traffic = Traffic(port)
    calls = _flood(traffic, seconds)
    (fresh,) = traffic.arrive(SLOW.request(), [seconds + PATIENCE_S])
    traffic.run()
    possible, answered = SLOW.capacity_per_s * seconds, len(calls) - count_errors(calls)
    return {
        "Callers": f"{len(calls):,} in {seconds:g} s, who hang up after {PATIENCE_S} s",
        "Result": f"{answered} of {possible:.0f} answered; then a {fresh.status} in {fresh.latency_s:.2f} s",
        "Target": f"{0.8 * possible:.0f}; then a 200 within 0.3 s",
        "Verdict": verdict(answered >= 0.8 * possible and fresh.status == 200 and fresh.latency_s <= 0.3),
    }


def _patient(port: int, seconds: float) -> dict[str, str]:
    traffic = Traffic(port)
    calls = traffic.loop(itertools.repeat(SLOW.request()), 512, 2 * seconds)  # one turn each takes 6.4 s
    traffic.run()
    waits_s = [call.latency_s for call in calls]
    mean_s, errors = statistics.mean(waits_s), count_errors(calls)
    return {
        "Callers": "512 patient, looping",
        "Result": f"{errors} errors; longest wait {max(waits_s):.2f} s, mean {mean_s:.2f} s",
        "Target": "no errors; at most twice the mean",
        "Verdict": verdict(not errors and max(waits_s) <= 2 * mean_s),
    }


def _patient_amid_impatient(port: int, seconds: float) -> dict[str, str]:
    traffic = Traffic(port)
    _flood(traffic, seconds)
    calls = traffic.loop(itertools.repeat(SLOW.request()), 8, seconds)
    traffic.run()
    longest_s, errors = max(call.latency_s for call in calls), count_errors(calls)
    return {
        "Callers": "8 patient, looping, amid those who hang up",
        "Result": f"{len(calls) - errors} of {len(calls)} answered; longest wait {longest_s:.2f} s",
        "Target": "all; at most 2 s",
        "Verdict": verdict(not errors and longest_s <= 2),
    }


def _flood(traffic: Traffic, seconds: float) -> list[Call]:
    times = (index / _FLOOD_PER_S for index in range(round(_FLOOD_PER_S * seconds)))
    return traffic.arrive(SLOW.request(), times, PATIENCE_S)
