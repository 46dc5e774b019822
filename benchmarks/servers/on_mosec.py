"""mosec with one stage and one worker."""

import sys
from typing import Any

import mosec

from benchmarks.servers.row_codec import row_codec
from benchmarks.servers.setup import Setup

setup = Setup.from_environment()


class Model(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.codec = row_codec(setup)

    def deserialize(self, data: bytes) -> Any:
        return self.codec.decode(data)

    def forward(self, data: list[Any]) -> list[Any]:
        return self.codec.compute(data)

    def serialize(self, data: Any) -> bytes:
        return self.codec.encode(data)


if __name__ == "__main__":
    # The wait is a flag because append_worker reads max_wait_time=0 as "use the flag".
    sys.argv += [
        "--address=127.0.0.1",
        f"--port={setup.port}",
        f"--wait={setup.wait_ms}",
        "--log-level=error",
    ]
    if setup.max_queued:
        sys.argv.append(f"--capacity={setup.max_queued}")
    server = mosec.Server()
    for suffix in setup.suffixes:
        server.append_worker(Model, max_batch_size=setup.max_batch_size, route=f"/inference{suffix}")
    server.run()
