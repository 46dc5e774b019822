"""Runs FastAPI on a request that has been read whole."""

import asyncio
from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import httptools

from unbatch.api.messages import HttpRequest, Reply
from unbatch_client.errors import InvalidArgument

if TYPE_CHECKING:
    from starlette.types import ASGIApp

SCOPE_KEY = "unbatch.request"


async def call_asgi(app: "ASGIApp", request: HttpRequest, scheme: str) -> Reply:
    try:
        url = httptools.parse_url(request.head.url)
    except httptools.HttpParserInvalidURLError:
        raise InvalidArgument("The URL is not valid.") from None
    path = url.path or b"/"
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "scheme": scheme,
        "method": request.head.method.decode(),
        "path": unquote(path),
        "raw_path": path,
        "query_string": url.query or b"",
        "headers": list(request.head.headers.items()),
        SCOPE_KEY: request,
    }
    reply, body = Reply(500, b"", []), []
    is_received = False

    async def receive() -> dict[str, Any]:
        nonlocal is_received
        if is_received:
            await asyncio.Future()  # a disconnect cancels us instead
        is_received = True
        return {"type": "http.request", "body": bytes(request.body)}

    async def send(message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            reply.status = message["status"]
            headers = (header for header in message["headers"] if header[0] != b"content-length")
            reply.header_lines = b"".join(b"%b: %b\r\n" % tuple(header) for header in headers)
        else:
            body.append(message.get("body", b""))

    await app(scope, receive, send)
    reply.body = body
    return reply
