"""The streaming workload as LitServe's batched streaming."""

from collections.abc import Iterator
from typing import Any

import litserve

from benchmarks.servers.setup import Setup
from benchmarks.servers.ticks import static_batch

setup = Setup.from_environment()


class Ticks(litserve.LitAPI):
    def decode_request(self, request: dict[str, Any]) -> Any:
        return request["instances"][0]

    def batch(self, inputs: list[int]) -> list[int]:
        return inputs

    def predict(self, x: list[int]) -> Iterator[list[int]]:
        yield from static_batch(setup, x)

    def unbatch(self, output: Iterator[list[int]]) -> Iterator[list[int]]:
        yield from output

    def encode_response(self, output: Iterator[list[int]]) -> Any:  # FastAPI reads this annotation
        for ticks in output:
            yield [f'data: {{"predictions":[{tick}]}}\n\n' if tick else "" for tick in ticks]


if __name__ == "__main__":
    model = Ticks(max_batch_size=setup.max_batch_size, batch_timeout=setup.wait_ms / 1000, stream=True)
    litserve.LitServer(model, accelerator="cpu", fast_queue=setup.fast_queue).run(
        host="127.0.0.1", port=setup.port, log_level="warning", access_log=False, generate_client_file=False
    )
