"""What batching each step gains, beside the streams of mosec and LitServe, and on a real language model."""

import itertools
import os
import sys
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import orjson

from benchmarks.harness.contenders import PEERS, Contender
from benchmarks.harness.environments import FOLDER, ROOT
from benchmarks.harness.process import ServerProcess, free_port
from benchmarks.harness.report import Figures, Report, argument_parser, number
from benchmarks.harness.stream_callers import read_streams
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import HOST, Post
from benchmarks.pipelines import row
from benchmarks.servers.setup import Setup
from benchmarks.servers.ticks import STEP_S

_MIXED_LENGTHS = [5] * 7 + [100]
# A peer's batch holds all the callers, and a long wait lets them all return before it starts.
_TUNINGS: dict[str, list[dict[str, Any]]] = {
    "mosec": [{"wait_ms": 1}, {"wait_ms": 100}],
    "litserve": [{"wait_ms": 100}, {"wait_ms": 100, "fast_queue": True}],
}
_PROMPTS = [
    "The sea was calm, and",
    "In a shocking finding, scientists",
    "My favourite recipe for",
    "Dear Sir,",
]
_TOKEN_COUNTS = [8, 16, 24, 32, 96]


def stream_post(path: str, instance: object, **parameters: object) -> Post:
    return Post(path, orjson.dumps({"instances": [instance], "parameters": parameters, "stream": True}))


def unbatch_command(python: str, target: str, port: int) -> list[str]:
    return [python, "-m", "unbatch", "serve", target, f"--host={HOST}", f"--port={port}"]


@contextmanager
def ticking(peer: Contender | None, setup: Setup) -> Iterator[ServerProcess]:
    """A server of the streaming workload, whose answer has been checked. No peer means Unbatch."""
    setup = replace(setup, port=free_port())
    if peer:
        command = [peer.python, "-m", f"benchmarks.servers.ticks_on_{peer.key}"]
        environment = peer.environment(setup)
    else:
        command = unbatch_command(sys.executable, "benchmarks.servers.ticks_on_unbatch", setup.port)
        environment = {**os.environ, **setup.as_environment(), "PYTHONPATH": str(ROOT)}
    post = next(tick_posts(peer, [3]))
    with ServerProcess(command, environment, setup.port, post) as server:
        lines = [line for line in post.send(server.port).splitlines() if line.startswith(b"data:")]
        if [orjson.loads(line[5:])["predictions"] for line in lines] != [[3], [2], [1]]:
            raise RuntimeError(f"{command} gave {lines}.")
        yield server


def tick_posts(peer: Contender | None, lengths: Sequence[int]) -> Iterator[Post]:
    return itertools.cycle(
        [stream_post(peer.path if peer else "/v1/models/ticks:predict", n) for n in lengths]
    )


def steps_so_far(port: int) -> tuple[int, int]:
    """The chunks made, and the steps that made them."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{HOST}:{port}/v2/models/stats") as reply:
        (stats,) = orjson.loads(reply.read())["model_stats"]
    return stats["inference_count"], stats["execution_count"]


def compare(report: Report, workload: str, lengths: Sequence[int], callers: int) -> dict[str, Figures]:
    """Unbatch on its defaults, and each peer on the better of its tunings."""
    peers = {name: PEERS[name]() for name in report.arguments.peers}
    variants: dict[str, tuple[Contender | None, dict[str, Any]]] = {"Unbatch": (None, {})}
    variants |= {f"{peer.name} {each}": (peer, each) for key, peer in peers.items() for each in _TUNINGS[key]}

    def measure(name: str, seconds: float) -> Figures:
        peer, tuning = variants[name]
        with ticking(peer, Setup(workload, max_batch_size=callers, **tuning)) as server:
            warm_up_s = max(0.5, 1.05 * max(lengths) * STEP_S[workload])
            figures = read_streams(server.port, tick_posts(peer, lengths), callers, warm_up_s, seconds)
            chunks, steps = (0, 1) if peer else steps_so_far(server.port)
            return figures | {"streams_per_step": chunks / steps}

    best: dict[str, Figures] = {}
    for name, figures in sorted(
        in_rounds(report, workload, variants, measure).items(), key=lambda each: each[1]["per_s"]
    ):
        best[name.split()[0]] = figures
    return best


def ratio(case: str, ours: Figures, theirs: Figures, least: float) -> dict[str, str]:
    times = ours["per_s"] / theirs["per_s"]
    measured = f"{number(ours['per_s'])} / {number(theirs['per_s'])} chunks/s = {times:.2f}x"
    return row(case, measured, f"{least:g}x", times >= least)


def mixed(report: Report) -> list[dict[str, str]]:
    servers = compare(report, "slow", _MIXED_LENGTHS, callers=32)
    ours = servers.pop("Unbatch")
    share, steps = ours["streams_per_step"] / 32, ours["p50_ms"] / 1e3 / STEP_S["slow"]
    return [
        row("Of 32 callers, the share in a step", f"{share:.0%}", "85%", share >= 0.85),
        row("First chunk", f"{steps:.2f} steps (p99 {ours['p99_ms']:.1f} ms)", "2.5 steps", steps <= 2.5),
        *(ratio(f"Over {name}", ours, theirs, 3) for name, theirs in servers.items()),
    ]


def trivial(report: Report) -> list[dict[str, str]]:
    servers = compare(report, "trivial", [100], callers=64)
    ours = servers.pop("Unbatch")
    rows = [ratio(f"Over {name}", ours, theirs, 2) for name, theirs in servers.items()]
    return rows or [{"Chunks a second": number(ours["per_s"])}]


def distilgpt2(report: Report) -> list[dict[str, str]]:
    python, port = FOLDER / "examples" / "bin" / "python", free_port()
    if not python.exists():
        raise SystemExit("This case needs PyTorch. Run `make test-examples` first, which installs it.")
    calls = zip(itertools.cycle(_PROMPTS), itertools.cycle(_TOKEN_COUNTS))
    posts = (stream_post("/v1/models/generate:predict", prompt, max_tokens=count) for prompt, count in calls)
    command = unbatch_command(str(python), str(ROOT / "examples" / "generate" / "model.py"), port)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (ROOT / "server", ROOT / "client")))}
    with ServerProcess(command, environment, port, next(posts)):
        together, alone = in_rounds(
            report,
            "distilgpt2",
            [16, 1],
            lambda callers, seconds: read_streams(port, posts, callers, 1, 2 * seconds),
        ).values()
    return [ratio("16 callers over one", together, alone, 2)]


CASES = {"mixed": mixed, "trivial": trivial, "distilgpt2": distilgpt2}


def main() -> None:
    report = Report("streams", argument_parser(__doc__, CASES, seconds=3, peers=list(_TUNINGS)))
    report.describe(PEERS[name]() for name in report.arguments.peers)
    for name in report.arguments.cases:
        report.table(name, CASES[name](report))


if __name__ == "__main__":
    main()
