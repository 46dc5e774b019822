"""The stages as mosec's, which are joined by pickling."""

import sys
from typing import Any

import mosec
import numpy as np
import orjson

from benchmarks.servers.stages import Stage, Staging

staging = Staging.from_environment()
stages = staging.stages()


def max_rows(stage: Stage) -> int:
    return staging.max_decoded if stage.per_row else 64


class First(mosec.Worker):
    place = 0

    def deserialize(self, data: bytes) -> Any:
        return data if staging.kind == "jpeg" else np.array(orjson.loads(data), np.float32)

    def forward(self, data: Any) -> Any:
        stage = stages[self.place]
        return stage.function(data) if max_rows(stage) == 1 else list(stage.on_rows(data))

    def serialize(self, data: Any) -> bytes:
        return orjson.dumps(data.tolist())


class Second(First):
    place = 1


class Third(First):
    place = 2


if __name__ == "__main__":
    sys.argv += [
        "--address=127.0.0.1",
        f"--port={staging.port}",
        f"--wait={staging.wait_ms}",
        "--log-level=error",
    ]
    server = mosec.Server()
    for worker, stage in zip((First, Second, Third), stages, strict=False):
        server.append_worker(worker, num=stage.workers, max_batch_size=max_rows(stage))
    server.run()
