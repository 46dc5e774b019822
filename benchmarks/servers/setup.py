"""What a server is to serve, and how. It reaches the server in one environment variable."""

import json
import os
from dataclasses import asdict, dataclass

_VARIABLE = "BENCHMARK_SETUP"


@dataclass(frozen=True)
class Setup:
    workload: str
    # json, binary or embeddings. Unbatch also has predict and json-with-id, which to a peer are json.
    # The protocols of many rows are named in rows_codec.py.
    wire: str = "json"
    backend: str = "numpy"
    max_batch_size: int = 64
    port: int = 0
    models: int = 1  # copies of the workload, each with a path of its own

    # Of the peers, only FastAPI has these.
    tls_pem: str = ""  # the path of a certificate with its key
    api_key: str = ""
    access_log: bool = False

    # Only peers are tuned.
    wait_ms: int = 0
    max_queued: int = 0  # mosec's capacity; 0 is its default
    queue_timeout_ms: int = 0  # Triton refuses a request that has queued this long; 0 is never
    fast_queue: bool = False  # LitServe's ZeroMQ transport

    @property
    def suffixes(self) -> list[str]:
        """What ends each model's name, or a peer's path for it."""
        return ["", *map(str, range(1, self.models))]

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> "Setup":
        return cls(**json.loads(os.environ[_VARIABLE]))
