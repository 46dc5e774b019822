"""FastAPI with no batching and no validation: the function is called on the event loop."""

import uvicorn
from fastapi import FastAPI, Request, Response

from benchmarks.servers.row_codec import row_codec
from benchmarks.servers.setup import Setup

setup = Setup.from_environment()
codec = row_codec(setup)
app = FastAPI()


async def predict(request: Request) -> Response:
    if setup.api_key and request.headers.get("authorization") != f"Bearer {setup.api_key}":
        return Response(status_code=401)
    row = codec.decode(await request.body())
    return Response(codec.encode(codec.compute([row])[0]))


if __name__ == "__main__":
    for suffix in setup.suffixes:
        app.post(f"/predict{suffix}")(predict)
    uvicorn.run(
        app,
        host="127.0.0.1",
        port=setup.port,
        ssl_certfile=setup.tls_pem or None,
        access_log=setup.access_log,
        log_level="info" if setup.access_log else "warning",
    )
