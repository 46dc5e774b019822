"""The servers under test, and how each is started and spoken to. Each has one model process."""

import os
import random
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.harness import environments
from benchmarks.harness.environments import ROOT
from benchmarks.harness.triton import triton_command, triton_library_path
from benchmarks.harness.wire import HOST, Post, embeddings_post, predict_post, row_post, v2_post
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import endless_rows
from unbatch.workers.threads import threads_per_worker

MODEL_FILE = ROOT / "benchmarks" / "servers" / "on_unbatch.py"

_INHERITED_VARIABLES = ("HOME", "LD_LIBRARY_PATH", "CUDA_PATH", "CUDA_VISIBLE_DEVICES")
_DEADLINES_MICROS = (5_000_000, 30_000_000)


def blas_threads() -> dict[str, str]:
    """As many as Unbatch gives its worker. BLAS's own default fights the HTTP process for cores."""
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads_per_worker(1)))


class Contender:
    name: str
    key: str  # names its environment, and its module in servers/
    package: str
    path = "/predict"
    tunings: Sequence[Mapping[str, Any]] = ()  # changes to a Setup, among which its best is found

    def __init__(self, extra_requirements: Sequence[str] = ()) -> None:
        self._extra_requirements = extra_requirements

    @cached_property
    def venv(self) -> Path:
        return environments.install(self.key, self._extra_requirements)

    @property
    def python(self) -> str:
        return str(self.venv / "bin" / "python")

    def versions(self) -> str:
        own, numpy = (environments.version(self.venv, package) for package in (self.package, "numpy"))
        return f"{self.package} {own}, NumPy {numpy}"

    def command(self, setup: Setup) -> AbstractContextManager[list[str]]:
        return nullcontext([self.python, "-m", f"benchmarks.servers.on_{self.key}"])

    def environment(self, setup: Setup) -> dict[str, str]:
        return {
            **{name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
            **setup.as_environment(),
            "PATH": f"{self.venv / 'bin'}{os.pathsep}{os.defpath}",
            "PYTHONPATH": str(ROOT),
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            **self._own_variables(),
        }

    def post(self, wire: str, x: Any) -> Post:
        if wire == "embeddings":
            return embeddings_post(self.path, "model", x)
        return row_post(self.path, wire, x)

    def posts(self, setup: Setup) -> Iterator[Post]:
        """Endless requests for one row, each with its own values."""
        return (self.post(setup.wire, x) for x in endless_rows(setup.workload))

    def _own_variables(self) -> dict[str, str]:
        return blas_threads()


class Unbatch(Contender):
    name = "Unbatch"
    key = package = "unbatch"

    def __init__(self, extra_requirements: Sequence[str] = (), arguments: Sequence[str] = ()) -> None:
        super().__init__(extra_requirements)
        self._arguments = arguments

    def program(self) -> list[str]:
        return [str(self.venv / "bin" / "unbatch")]

    def command(self, setup: Setup) -> AbstractContextManager[list[str]]:
        flags = [f"--host={HOST}", f"--port={setup.port}", f"--backend={setup.backend}", *self._arguments]
        if setup.max_batch_size != Setup.max_batch_size:
            flags.append(f"--max-batch-size={setup.max_batch_size}")
        if setup.tls_pem:
            flags += [f"--tls-cert={setup.tls_pem}", f"--tls-key={setup.tls_pem}"]
        if setup.api_key:
            flags.append(f"--api-key={setup.api_key}")
        if setup.access_log:
            flags.append("--access-log")
        return nullcontext([*self.program(), "serve", str(MODEL_FILE), *flags])

    def post(self, wire: str, x: Any) -> Post:
        match wire:
            case "predict":
                return predict_post("model", x)
            case "embeddings":
                return embeddings_post("/v1/embeddings", "model", x)
            case "json-with-id":
                return v2_post("model", "json", x, random.randrange(*_DEADLINES_MICROS), uuid.uuid4().hex)
        return v2_post("model", wire, x)

    def _own_variables(self) -> dict[str, str]:
        # Checkouts can share the environment, and another may have installed itself there meanwhile.
        return {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "server", ROOT / "client")))}


class Triton(Contender):
    name, key, package = "Triton", "pytriton", "nvidia-pytriton"
    tunings = ({"wait_ms": 0}, {"wait_ms": 1})

    def versions(self) -> str:
        return f"{super().versions()} (Triton 2.51, whose bundle needs this older, slower NumPy)"

    def command(self, setup: Setup) -> AbstractContextManager[list[str]]:
        return triton_command(self.venv, setup)

    def post(self, wire: str, x: Any) -> Post:
        return v2_post("model", wire, x)

    def _own_variables(self) -> dict[str, str]:
        return {**blas_threads(), "LD_LIBRARY_PATH": triton_library_path(self.venv)}


class Mosec(Contender):
    name = key = package = "mosec"
    path = "/inference"
    tunings = ({"wait_ms": 0}, {"wait_ms": 1})

    def post(self, wire: str, x: Any) -> Post:
        """JSON is padded with spaces, or batches of large bodies would hang mosec 0.9.8.

        It sends its worker 10 bytes before each body, and the worker can't recover if a read ends inside
        those. Reads end at multiples of 16, so each body and its 10 bytes are made to fill such a multiple.
        """
        post = super().post(wire, x)
        if wire == "binary":
            return post
        return replace(post, body=post.body + b" " * (-(len(post.body) + 10) % 16))


class LitServe(Contender):
    name = "LitServe"
    key = package = "litserve"
    tunings = ({"wait_ms": 1}, {"wait_ms": 0, "fast_queue": True})


class FastApi(Contender):
    name = "FastAPI"
    key = package = "fastapi"


PEERS: dict[str, type[Contender]] = {
    "triton": Triton,
    "mosec": Mosec,
    "litserve": LitServe,
    "fastapi": FastApi,
}
