"""Starts a server on the stages of servers/stages.py, under the name "staged", and checks its answer."""

import os
import shutil
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import orjson

from benchmarks.harness.contenders import Contender, Mosec, Triton
from benchmarks.harness.environments import ROOT
from benchmarks.harness.process import ServerProcess, free_port
from benchmarks.harness.wire import HOST, Post, read_numbers, row_post, v2_post
from benchmarks.servers.setup import Setup
from benchmarks.servers.stages import Staging, Value
from unbatch_client.wire.codec import JSON_LENGTH_HEADER

_SERVERS = ROOT / "benchmarks" / "servers"


def staged_post(peer: Contender | None, row: Any) -> Post:
    """For one JPEG or one row of numbers. No peer means Unbatch."""
    if isinstance(peer, Mosec):
        return Post(peer.path, row) if isinstance(row, bytes) else row_post(peer.path, "json", row[None])
    if not isinstance(row, bytes):
        return v2_post("staged", "json", row[None])
    size = {"binary_data_size": 4 + len(row)}
    tensor = {"name": "x", "datatype": "BYTES", "shape": [1, 1] if peer else [1], "parameters": size}
    head = orjson.dumps({"inputs": [tensor]})
    body = b"".join([head, struct.pack("<I", len(row)), row])
    return Post("/v2/models/staged/infer", body, {JSON_LENGTH_HEADER: str(len(head))})


@contextmanager
def launch_staged(peer: Contender | None, staging: Staging, row: Any) -> Iterator[ServerProcess]:
    staging, post = replace(staging, port=free_port()), staged_post(peer, row)
    setup = Setup("tiny", port=staging.port)
    with ExitStack() as stack:
        if isinstance(peer, Triton):
            models = Path(stack.enter_context(TemporaryDirectory()))
            _write_ensemble(models, staging)
            command = [*stack.enter_context(peer.command(setup)), f"--model-repository={models}"]
        elif peer:
            command = [peer.python, "-m", f"benchmarks.servers.stages_on_{peer.key}"]
        else:
            target = "benchmarks.servers.stages_on_unbatch:staged"
            command = [
                sys.executable,
                "-m",
                "unbatch",
                "serve",
                target,
                f"--host={HOST}",
                f"--port={staging.port}",
            ]
        environment = peer.environment(setup) if peer else {**os.environ, "PYTHONPATH": str(ROOT)}
        server = stack.enter_context(
            ServerProcess(command, environment | staging.as_environment(), staging.port, post)
        )
        expected = [row]
        for stage in replace(staging, decode_log="").stages():
            expected = stage.on_rows(expected)
        np.testing.assert_allclose(read_numbers("json", post.send(server.port)), expected[0], rtol=1e-5)
        yield server


def _write_ensemble(folder: Path, staging: Staging) -> None:
    stages, steps = staging.stages(), []
    for stage in stages:
        # The stub ignores PYTHONPATH, so what the model imports is put beside it.
        version = folder / stage.name / "1"
        shutil.copytree(_SERVERS, version / "benchmarks" / "servers")
        shutil.copy(_SERVERS / "stages_on_triton.py", version / "model.py")
        preferred = f"preferred_batch_size: [{staging.max_decoded}]" if stage.per_row else ""
        delay = f"max_queue_delay_microseconds: {staging.wait_ms * 1000}"
        is_batched = not stage.per_row or staging.max_decoded > 1
        (version.parent / "config.pbtxt").write_text(f"""
            backend: "python" max_batch_size: 64 {_tensors(stage.takes, stage.gives)}
            instance_group [{{ count: {stage.workers} kind: KIND_CPU }}]
            {f"dynamic_batching {{ {preferred} {delay} }}" if is_batched else ""}
        """)
        maps = (f'{{ key: "{value.name}" value: "{value.name}" }}' for value in (stage.takes, stage.gives))
        steps.append(
            '{{ model_name: "{}" model_version: -1 input_map {} output_map {} }}'.format(stage.name, *maps)
        )
    (folder / "staged" / "1").mkdir(parents=True)
    (folder / "staged" / "config.pbtxt").write_text(f"""
        platform: "ensemble" max_batch_size: 64 {_tensors(stages[0].takes, stages[-1].gives)}
        ensemble_scheduling {{ step [{", ".join(steps)}] }}
    """)


def _tensors(takes: Value, gives: Value) -> str:
    def tensor(value: Value) -> str:
        kind = "STRING" if value.datatype == "bytes" else "FP32"
        return f'[{{ name: "{value.name}" data_type: TYPE_{kind} dims: {list(value.shape or [1])} }}]'

    return f"input {tensor(takes)} output {tensor(gives)}"
