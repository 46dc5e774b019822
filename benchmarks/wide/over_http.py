"""The HTTP protocols, loaded by wrk. Every peer that can do a job is sent the same rows as Unbatch."""

import itertools
import secrets
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.harness.contenders import Contender, FastApi, Mosec, Triton, Unbatch
from benchmarks.harness.launcher import launch
from benchmarks.harness.trials import only_sound, warmed_up
from benchmarks.harness.wire import HOST, Post
from benchmarks.harness.wrk import RequestPool
from benchmarks.servers.setup import Setup
from benchmarks.wide.case import OURS, Case, Turns, callers_for
from benchmarks.wide.inputs import check_answer, random_request
from benchmarks.wide.protocols import PROTOCOLS
from unbatch_client import Client
from unbatch_client.wire.codec import JSON_LENGTH_HEADER

_POOL_REQUESTS, _POOL_ROWS, _POOL_BYTES = 4096, 16_000, 2**24
_CHECKED_REQUESTS = 8


@dataclass(frozen=True)
class Load:
    wire: str
    workload: str
    rows: int = 1  # in each request
    file_bytes: int = 0
    models: int = 1
    is_secure: bool = False  # with TLS and a key
    has_access_log: bool = False

    @contextmanager
    def start(self) -> Iterator[Turns]:
        count = min(_POOL_REQUESTS, _POOL_ROWS // self.rows, _POOL_BYTES // max(self.file_bytes, 1))
        requests = [random_request(self.workload, self.rows, self.file_bytes) for _ in range(count)]
        posts = list(map(PROTOCOLS[self.wire].post, requests))
        connections = callers_for(self.rows, self.file_bytes)
        with ExitStack() as stack:
            setup = Setup(self.workload, self.wire, models=self.models, access_log=self.has_access_log)
            if self.is_secure:
                setup = replace(
                    setup, tls_pem=stack.enter_context(_certificate()), api_key=secrets.token_hex()
                )
            turns = {}
            for name, contender, own_setup in self._servers(setup):
                own = [
                    _post_to(contender, setup, *each) for each in zip(posts, itertools.cycle(setup.suffixes))
                ]
                server = stack.enter_context(launch(contender, own_setup, own[0]))
                if name == OURS and self.models > 1:  # the first model answers while the others load
                    with Client(f"http://{HOST}:{server.port}") as client:
                        client.wait_until_ready()
                self._check(name, server.port, requests, own)
                turn = warmed_up(server, RequestPool(own), connections)
                turns[name] = turn if name == OURS else only_sound(name, turn)
            yield turns

    def _servers(self, setup: Setup) -> Iterator[tuple[str, Contender, Setup]]:
        yield OURS, Unbatch(), setup
        yield FastApi.name, FastApi(), setup
        if self.is_secure or self.has_access_log:
            return
        peers: list[tuple[Contender, Setup]] = [(Mosec(), setup)]
        if self.wire == "v2-binary":  # at JSON, Triton is far behind the other two
            peers.append((Triton(), replace(setup, max_batch_size=max(self.rows, setup.max_batch_size))))
        for peer, own in peers:
            # Waiting for more rows can't help a request that is a large batch by itself.
            for tuning in peer.tunings[: 1 if self.rows > 100 else None]:
                yield f"{peer.name}, {tuning['wait_ms']} ms wait", peer, replace(own, **tuning)

    def _check(self, who: str, port: int, requests: list[Any], posts: list[Post]) -> None:
        """The requests go at once, so that they share batches."""
        with ThreadPoolExecutor(_CHECKED_REQUESTS) as threads:
            replies = threads.map(lambda post: post.send(port), posts[:_CHECKED_REQUESTS])
            for rows, reply in zip(requests, replies, strict=False):
                check_answer(who, self.workload, rows, PROTOCOLS[self.wire].read(reply))


def _post_to(contender: Contender, setup: Setup, post: Post, model_suffix: str) -> Post:
    headers = {**post.headers, **({"Authorization": f"Bearer {setup.api_key}"} if setup.api_key else {})}
    if isinstance(contender, Unbatch | Triton):
        return Post(post.path.replace("/model:", f"/model{model_suffix}:"), post.body, headers, setup.tls_pem)
    json_length = int(headers.pop(JSON_LENGTH_HEADER, 0))
    return Post(contender.path + model_suffix, post.body[json_length:], headers, setup.tls_pem)


@contextmanager
def _certificate() -> Iterator[str]:
    """The path of a new certificate for loopback, with its key."""
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -out - -subj /CN=benchmark"
    command = ["openssl", "req", *options.split(), "-addext", f"subjectAltName=IP:{HOST}"]
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run(command, stdout=file, stderr=subprocess.DEVNULL, check=True)
        yield file.name


_LOADS = {
    "v2-json-1": ("v2 JSON, one row of numbers", Load("v2-json", "tiny")),
    "v2-json-1000": ("v2 JSON, 1,000 rows of numbers", Load("v2-json", "tiny", 1000)),
    "v2-binary-1000": ("v2 binary, 1,000 rows of numbers", Load("v2-binary", "tiny", 1000)),
    "v2-text-1000": ("v2 JSON, 1,000 texts", Load("v2-json", "text", 1000)),
    "predict-1000": ("`:predict`, 1,000 rows of numbers", Load("instances", "tiny", 1000)),
    "records-1": ("`:predict`, one record, perhaps with a null", Load("instances", "customers")),
    "records-1000": ("`:predict`, 1,000 records, some with a null", Load("instances", "customers", 1000)),
    "json-1": ("`:predict`, one JSON value", Load("instances", "orders")),
    "json-1000": ("`:predict`, 1,000 JSON values", Load("instances", "orders", 1000)),
    "lengths-1": ("`:predict`, one row of 4 to 128 tokens", Load("instances", "tokens")),
    "lengths-1000": ("`:predict`, 1,000 rows of 4 to 128 tokens", Load("instances", "tokens", 1000)),
    "csv-1": ("CSV, a header and one row", Load("csv", "customers")),
    "csv-1000": ("CSV, a header and 1,000 rows", Load("csv", "customers", 1000)),
    "frame-1000": ("`/invocations`, a data frame of 1,000 rows", Load("frame", "customers", 1000)),
    "form": ("A form with a file of 20 kB", Load("form", "files", file_bytes=20_000)),
    "file": ("A file of 2 MB as the body", Load("file", "files", file_bytes=2_000_000)),
    "embeddings-1": ("Embeddings, one text", Load("openai", "text")),
    "embeddings-1000": ("Embeddings, 1,000 texts", Load("openai", "text", 1000)),
    "rerank-10": ("Rerank, 10 documents", Load("rerank", "pairs", 10)),
    "rerank-1000": ("Rerank, 1,000 documents", Load("rerank", "pairs", 1000)),
    "tls": ("`:predict`, one row, with TLS and a key", Load("instances", "tiny", is_secure=True)),
    "access-log": (
        "`:predict`, one row, with the access log",
        Load("instances", "tiny", has_access_log=True),
    ),
    "models": ("`:predict`, one row, to four models", Load("instances", "tiny", models=4)),
}
CASES = {name: Case(title, load.start) for name, (title, load) in _LOADS.items()}
