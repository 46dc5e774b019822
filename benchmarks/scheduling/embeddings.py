"""all-MiniLM-L6-v2 on texts of mixed lengths: the server against the same model in a bare loop."""

import itertools
import json
import os
import random
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.harness.contenders import blas_threads
from benchmarks.harness.environments import ROOT
from benchmarks.harness.process import ServerProcess, free_port
from benchmarks.harness.report import Report, number, progress, verdict
from benchmarks.harness.traffic import Traffic
from benchmarks.harness.wire import HOST, Post, read_numbers
from benchmarks.scheduling.sleeper import count_errors

Embed = Callable[[list[str]], Any]

_MODEL_FILE = ROOT / "examples" / "embeddings" / "model.py"
_NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1"}
_CALLERS = 64
_TEXTS = 192
_SORTED_BATCH_SIZES = (4, 8, 32)
_WORDS = (
    "the a of river engine quietly measured between seven gardens because translation uncharacteristically"
)


def mixed_texts() -> list[str]:
    """Mostly short, with a long tail, as queries and passages are: a median of 20 words, up to 200."""
    draw = random.Random(0)
    lengths = (min(200, 1 + int(draw.lognormvariate(3, 1))) for _ in range(_TEXTS))
    return [" ".join(draw.choices(_WORDS.split(), k=length)) for length in lengths]


def post_text(text: str) -> Post:
    tensor = {"name": "text", "shape": [1], "datatype": "BYTES", "data": [text]}
    return Post("/v2/models/embeddings/infer", json.dumps({"inputs": [tensor]}).encode())


def bare_per_s(embed: Embed, texts: list[str], batch_size: int) -> float:
    ordered = sorted(texts, key=len)
    started_at = time.perf_counter()
    for start in range(0, len(ordered), batch_size):
        embed(ordered[start : start + batch_size])
    return len(texts) / (time.perf_counter() - started_at)


def serve_texts(port: int, alone: dict[bytes, Any], seconds: float) -> tuple[float, float]:
    """Texts per second, and the greatest difference from the answer that a text gets alone."""
    traffic = Traffic(port)
    calls = traffic.loop(itertools.cycle(alone), _CALLERS, seconds)
    traffic.run()
    if errors := count_errors(calls):
        raise RuntimeError(f"{errors} of {len(calls)} texts got no vector.")
    difference = max(np.abs(read_numbers("json", call.body) - alone[call.request]).max() for call in calls)
    # The draining counts too, or leaving the long texts for last would look like speed.
    return len(calls) / max(call.ended_at for call in calls), difference


def run(report: Report) -> None:
    with mock.patch.dict(os.environ, blas_threads() | _NO_TELEMETRY):
        embed: Embed = runpy.run_path(str(_MODEL_FILE))["Embeddings"]()
    texts = mixed_texts()
    alone = {bytes(post_text(text)): embed([text])[0] for text in texts}
    sorted_size = max(_SORTED_BATCH_SIZES, key=lambda size: bare_per_s(embed, texts, size))

    port, rounds = free_port(), []
    command = [sys.executable, "-m", "unbatch", "serve", str(_MODEL_FILE), f"--host={HOST}", f"--port={port}"]
    with ServerProcess(command, os.environ | _NO_TELEMETRY, port, post_text(texts[0])):
        serve_texts(port, alone, report.arguments.seconds / 5)  # it learns the model's cost
        for _ in range(report.arguments.rounds):
            served, difference = serve_texts(port, alone, report.arguments.seconds / 2)
            bare = {"singly": bare_per_s(embed, texts, 1), "sorted": bare_per_s(embed, texts, sorted_size)}
            rounds.append({"served": served, **bare, "difference": float(difference)})
            progress("embeddings", rounds[-1])

    per_s = {
        name: statistics.median(each[name] for each in rounds) for name in ("served", "singly", "sorted")
    }
    ratio = per_s["served"] / max(per_s["singly"], per_s["sorted"])
    difference = max(each["difference"] for each in rounds)
    row = {
        f"Served to {_CALLERS} callers": number(per_s["served"]),
        "One at a time": number(per_s["singly"]),
        f"Sorted batches of {sorted_size}": number(per_s["sorted"]),
        "Ratio": f"{ratio:.2f}",
        "Greatest difference": f"{difference:.1e}",
        "Verdict": verdict(ratio >= 0.9 and difference <= 1e-4),
    }
    report.table(
        "all-MiniLM-L6-v2, texts/s: at least 0.9 times the better bare loop, equal within 1e-4", [row]
    )
