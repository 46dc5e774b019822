"""LitServe with one API process and one worker, which gets each body as bytes."""

from typing import Annotated, Any

import litserve
import numpy as np
from fastapi import Body, Response

from benchmarks.servers.row_codec import RowCodec
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import host_function

setup = Setup.from_environment()


class Model(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.function, self.codec = host_function(setup.workload, setup.backend), RowCodec(setup)

    def decode_request(self, request: Annotated[bytes, Body()]) -> Any:
        return self.codec.decode(request)

    def batch(self, inputs: list[Any]) -> Any:
        return np.stack(inputs)

    def predict(self, x: Any) -> Any:
        return self.function(x)

    def unbatch(self, output: Any) -> list[Any]:
        return list(output)

    def encode_response(self, output: Any) -> Response:
        return Response(self.codec.encode(output))


if __name__ == "__main__":
    model = Model(max_batch_size=setup.max_batch_size, batch_timeout=setup.wait_ms / 1000)
    litserve.LitServer(model, accelerator="cpu", fast_queue=setup.fast_queue).run(
        host="127.0.0.1", port=setup.port, log_level="warning", access_log=False, generate_client_file=False
    )
