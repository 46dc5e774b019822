"""The streaming workload as mosec's server-sent events."""

import sys
from typing import Any

import mosec

from benchmarks.servers.setup import Setup
from benchmarks.servers.ticks import static_batch

setup = Setup.from_environment()


class Ticks(mosec.SSEWorker):
    def forward(self, data: list[Any]) -> list[Any]:
        for ticks in static_batch(setup, [body["instances"][0] for body in data]):
            for at, tick in enumerate(ticks):
                if tick:
                    self.send_stream_event(f'{{"predictions":[{tick}]}}', at)
        return data


if __name__ == "__main__":
    sys.argv += ["--address=127.0.0.1", f"--port={setup.port}", f"--wait={setup.wait_ms}"]
    sys.argv += ["--log-level=error", "--timeout=30000"]
    server = mosec.Server()
    server.append_worker(Ticks, max_batch_size=setup.max_batch_size, timeout=30)
    server.run()
