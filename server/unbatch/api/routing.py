"""What the FastAPI routes of every protocol have in common."""

import asyncio
from typing import Annotated

from fastapi import Depends, Request, Response
from starlette.types import Receive, Scope, Send

from unbatch.api.asgi import SCOPE_KEY
from unbatch.api.dialect import Dialect
from unbatch.api.gateway import Gateway
from unbatch.api.inference import Inference
from unbatch.api.messages import HttpRequest, Reply
from unbatch.api.v2 import VERSION
from unbatch.engine.dispatcher import Dispatcher
from unbatch_client.errors import NotFound, brief


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


async def _http(request: Request) -> HttpRequest:
    http: HttpRequest = request.scope[SCOPE_KEY]
    return http


TheGateway = Annotated[Gateway, Depends(_gateway)]
TheHttpRequest = Annotated[HttpRequest, Depends(_http)]


async def _model_name(gateway: TheGateway, model: str) -> str:
    """A name may hold slashes, so the path's optional /versions/1 is parted from it here."""
    if model in gateway.repository.models:
        return model
    if "/labels/" in model:
        raise NotFound("Version labels are not supported. Leave /labels/LABEL out of the path.")
    name, has_version, version = model.partition("/versions/")
    if has_version and version != VERSION:
        raise NotFound(f"There is no version {brief(version)}. A model has only version {VERSION}.")
    return name


ModelName = Annotated[str, Depends(_model_name)]


async def _model(gateway: TheGateway, name: ModelName) -> Dispatcher:
    return gateway.repository.find(name)


TheModel = Annotated[Dispatcher, Depends(_model)]


class ReplyResponse(Response):
    """Sends a Reply through FastAPI without joining its body."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(status_code=reply.status)
        self._reply = reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [line.split(b": ", 1) for line in self._reply.header_lines.splitlines()]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        for chunk in self._reply.body:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


async def infer(gateway: Gateway, dialect: Dialect, model_name: str, http: HttpRequest) -> Response:
    replies: asyncio.Queue[Reply] = asyncio.Queue()
    inference = Inference(gateway, dialect, model_name, http, replies.put_nowait).start()
    try:
        return ReplyResponse(await replies.get())
    finally:
        inference.cancel()  # in case the client hung up
