"""What a server is to serve, and how. It reaches the server in one environment variable."""

import json
import os
from dataclasses import asdict, dataclass

_VARIABLE = "BENCHMARK_SETUP"


@dataclass(frozen=True)
class Setup:
    workload: str
    # json, binary or embeddings. Unbatch also has predict and json-with-id, which to a peer are json.
    wire: str = "json"
    backend: str = "numpy"
    max_batch_size: int = 64
    port: int = 0

    # Only peers are tuned.
    wait_ms: int = 0
    max_queued: int = 0  # mosec's capacity; 0 is its default
    queue_timeout_ms: int = 0  # Triton refuses a request that has queued this long; 0 is never
    fast_queue: bool = False  # LitServe's ZeroMQ transport

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def from_environment(cls) -> "Setup":
        return cls(**json.loads(os.environ[_VARIABLE]))
