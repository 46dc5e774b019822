"""What pipelines gain and cost, beside one model, mosec's stages and a Triton ensemble."""

import io
import itertools
import statistics
import tempfile
import timeit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness.contenders import PEERS, Contender
from benchmarks.harness.process import allow_many_connections
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.staged import launch_staged, staged_post
from benchmarks.harness.traffic import Traffic, random_arrivals
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import v2_post
from benchmarks.harness.wrk import RequestPool, run_wrk, warm_up
from benchmarks.servers.stages import Staging, decode

_Variant = tuple[Contender | None, Staging]  # no peer means Unbatch

_ROWS = list(np.random.default_rng(0).random((256, 16), np.float32))
_DEADLINE_S = 0.5
_TUNINGS: dict[str, list[dict[str, Any]]] = {
    "trivial": [{"wait_ms": 0}, {"wait_ms": 1}],
    "jpeg": [{}, {"decoders": 2}, {"decoders": 2, "wait_ms": 5}, {"max_decoded": 4, "wait_ms": 5}],
}


def photos(count: int) -> list[bytes]:
    """JPEGs of 640 by 480, smooth but for some grain, which makes them the size of a photo."""
    rng, made = np.random.default_rng(0), []
    for _ in range(count):
        smooth = Image.fromarray(rng.integers(230, size=(12, 16, 3), dtype=np.uint8)).resize((640, 480))
        grainy = np.asarray(smooth) + rng.integers(24, size=(480, 640, 1), dtype=np.uint8)
        Image.fromarray(grainy).save(file := io.BytesIO(), "JPEG", quality=85)
        made.append(file.getvalue())
    return made


def speeds(
    report: Report, label: str, variants: Mapping[str, _Variant], rows: Sequence[Any], connections: int
) -> dict[str, Figures]:
    def measure(name: str, seconds: float) -> Figures:
        peer, staging = variants[name]
        pool = RequestPool(staged_post(peer, row) for row in rows)
        with launch_staged(peer, staging, rows[0]) as server:
            warm_up(server.port, pool, connections)
            figures = run_wrk(server.port, pool, connections, seconds)
        if figures["errors"] and not peer:
            raise RuntimeError(f"{name} failed {figures['errors']} requests.")
        return figures

    return in_rounds(report, label, variants, measure)


def best_per_s(report: Report, peer: Contender, staging: Staging, rows: Sequence[Any]) -> float:
    variants = {str(tuning): (peer, replace(staging, **tuning)) for tuning in _TUNINGS[staging.kind]}
    return max(each["per_s"] for each in speeds(report, peer.name, variants, rows, 64).values())


def row(case: str, measured: str, target: str, is_met: bool) -> dict[str, str]:
    return {"Case": case, "Measured": measured, "Target": target, "Verdict": verdict(is_met)}


def ratio(case: str, ours: float, theirs: float, least: float) -> dict[str, str]:
    measured = f"{number(ours)} / {number(theirs)} req/s = {ours / theirs:.2f}x"
    return row(case, measured, f"{least:g}x", ours >= least * theirs)


def bottleneck(report: Report) -> list[dict[str, str]]:
    rows = []
    for place in range(3):
        staging = Staging("sleep", slowest=place)
        variants = {
            "pipeline": (None, staging),
            "alone": (None, replace(staging, only=place, as_one_model=True)),
        }
        ours, alone = speeds(report, f"slowest is step {place + 1}", variants, _ROWS, 128).values()
        rows.append(
            ratio(
                f"Over its slowest step alone, which is step {place + 1}", ours["per_s"], alone["per_s"], 0.9
            )
        )
    return rows


def jpeg(report: Report) -> list[dict[str, str]]:
    files = photos(16)
    decode_s = statistics.median(timeit.timeit(lambda: list(map(decode, files)), number=1) for _ in range(5))
    staging = Staging("jpeg", network_row_s=decode_s / len(files))
    variants = {
        "one model": (None, replace(staging, as_one_model=True)),
        "one decoder": (None, staging),
        "two decoders": (None, replace(staging, decoders=2)),
    }
    one_model, *pipelines = speeds(report, "JPEG", variants, files, 64).values()
    ours = max(each["per_s"] for each in pipelines)
    rows = [
        ratio(
            f"Over one model, at {staging.network_row_s * 1e3:.1f} ms a half", ours, one_model["per_s"], 1.7
        )
    ]
    for peer in (PEERS[name](["pillow"]) for name in report.arguments.peers):
        rows.append(ratio(f"Over {peer.name}", ours, best_per_s(report, peer, staging, files), 1))
    return rows


def trivial(report: Report) -> list[dict[str, str]]:
    three = Staging("trivial")
    variants = {"three steps": (None, three), "one model": (None, replace(three, only=0, as_one_model=True))}
    alone, plain = speeds(report, "lone caller", variants, _ROWS, 1).values()
    added_ms = (alone["p50_ms"] - plain["p50_ms"]) / 2
    rows = [
        row("Added by each further step, for a lone caller", f"{added_ms:.3f} ms", "0.2 ms", added_ms < 0.2)
    ]
    if "mosec" in report.arguments.peers:
        (ours,) = speeds(report, "trivial", {"Unbatch": (None, three)}, _ROWS, 64).values()
        rows.append(
            ratio("Over mosec", ours["per_s"], best_per_s(report, PEERS["mosec"](), three, _ROWS), 1.5)
        )
    return rows


def corrupt(report: Report) -> list[dict[str, str]]:
    files = photos(16)
    files[7] = files[7][:500]
    with (
        tempfile.NamedTemporaryFile() as log,
        launch_staged(None, Staging("jpeg", decode_log=log.name), files[0]) as server,
    ):
        before, traffic = Path(log.name).stat().st_size, Traffic(server.port)
        calls = [call for file in files for call in traffic.arrive(bytes(staged_post(None, file)), [0])]
        traffic.run()
        decodes = Path(log.name).stat().st_size - before
    answers = sum(call.status == 200 for call in calls)
    measured = f"{answers} answers, {decodes} decodes"
    return [
        row("One corrupt file among 16", measured, "15 answers, 16 decodes", (answers, decodes) == (15, 16))
    ]


def overload(report: Report) -> list[dict[str, str]]:
    """The last step is the slowest, so that there is the most work to waste."""
    seconds, staging = report.arguments.seconds, Staging("sleep", slowest=2)
    (closed_loop,) = speeds(report, "capacity", {"pipeline": (None, staging)}, _ROWS, 128).values()
    request = bytes(v2_post("staged", "json", _ROWS[0][None], round(_DEADLINE_S * 1e6)))
    shares, memory_mb = [], []
    with launch_staged(None, staging, _ROWS[0]) as server:
        for seed in range(3):
            traffic = Traffic(server.port)
            traffic.open_connections(round(10 * closed_loop["per_s"] * _DEADLINE_S))
            calls = traffic.arrive(request, random_arrivals(10 * closed_loop["per_s"], seconds, seed))
            traffic.run()
            on_time = [call for call in calls if call.status == 200 and call.latency_s <= _DEADLINE_S]
            shares.append(sum(call.ended_at < seconds for call in on_time) / seconds / closed_loop["per_s"])
            memory_mb.append(server.pss_mb())
    growth = max(later / earlier - 1 for earlier, later in itertools.pairwise(memory_mb))
    return [
        row("On time, at ten times capacity", f"{min(shares):.0%} of capacity", "85%", min(shares) >= 0.85),
        row(
            "Memory after each spell",
            ", ".join(f"{mb:.0f} MB" for mb in memory_mb),
            "Flat, within 5%",
            growth < 0.05,
        ),
    ]


CASES: dict[str, Callable[[Report], list[dict[str, str]]]] = {
    case.__name__: case for case in (bottleneck, jpeg, trivial, corrupt, overload)
}


def main() -> None:
    report = Report("pipelines", argument_parser(__doc__, CASES, seconds=3, peers=["mosec", "triton"]))
    allow_many_connections()
    report.describe(PEERS[name]() for name in report.arguments.peers)
    for name in report.arguments.cases:
        report.table(name, CASES[name](report))


if __name__ == "__main__":
    main()
