"""Runs FastAPI on a request that has been read whole."""

import asyncio
from collections.abc import MutableMapping
from typing import Any

from starlette.types import ASGIApp

from unbatch.api.http.messages import HttpRequest, Reply
from unbatch_client.wire.codec import Buffer


async def call_asgi(app: ASGIApp, request: HttpRequest, scheme: str, path: str) -> Reply:
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "scheme": scheme,
        "method": request.method.decode(),
        "path": path,
        "query_string": request.query,
        "headers": list(request.headers.items()),
        "whole_body": request.body,  # which may be too large to copy
    }
    start: MutableMapping[str, Any] = {}
    body: list[Buffer] = []

    async def receive() -> dict[str, Any]:
        return await asyncio.Future()  # no route reads its body this way, and a disconnect cancels us

    async def send(message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            start.update(message)
        else:
            body.append(message.get("body", b""))

    await app(scope, receive, send)
    headers = (header for header in start["headers"] if header[0] != b"content-length")
    return Reply(
        start["status"], b"".join(b"%b: %b\r\n" % tuple(header) for header in headers), b"".join(body)
    )
