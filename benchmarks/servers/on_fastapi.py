"""FastAPI with no batching and no validation: the function is called on the event loop."""

import uvicorn
from fastapi import FastAPI, Request, Response

from benchmarks.servers.row_codec import row_codec
from benchmarks.servers.setup import Setup

setup = Setup.from_environment()
codec = row_codec(setup)
app = FastAPI()


@app.post("/predict")
async def predict(request: Request) -> Response:
    row = codec.decode(await request.body())
    return Response(codec.encode(codec.compute([row])[0]))


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=setup.port, access_log=False, log_level="warning")
