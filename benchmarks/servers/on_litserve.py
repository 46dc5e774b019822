"""LitServe with one API process and one worker, which gets each body as bytes."""

from typing import Annotated, Any

import litserve
from fastapi import Body, Response

from benchmarks.servers.row_codec import row_codec
from benchmarks.servers.setup import Setup

setup = Setup.from_environment()


class Model(litserve.LitAPI):
    def setup(self, device: str) -> None:
        self.codec = row_codec(setup)

    def decode_request(self, request: Annotated[bytes, Body()]) -> Any:
        return self.codec.decode(request)

    def batch(self, inputs: list[Any]) -> Any:
        return inputs

    def predict(self, x: Any) -> Any:
        return self.codec.compute(x)

    def unbatch(self, output: Any) -> list[Any]:
        return list(output)

    def encode_response(self, output: Any) -> Response:
        return Response(self.codec.encode(output))


if __name__ == "__main__":
    model = Model(max_batch_size=setup.max_batch_size, batch_timeout=setup.wait_ms / 1000)
    litserve.LitServer(model, accelerator="cpu", fast_queue=setup.fast_queue).run(
        host="127.0.0.1", port=setup.port, log_level="warning", access_log=False, generate_client_file=False
    )
