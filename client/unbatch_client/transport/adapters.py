"""Adapters that let a user's httpx transport, such as one with a proxy, take the place of ours."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Generator

import httpx

from unbatch_client.deadline import LONGEST_WAIT_S, connect_timeout_s
from unbatch_client.transport.messages import Reply, Request


class BlockingAdapter:
    def __init__(self, transport: httpx.BaseTransport) -> None:
        self._transport = transport

    def exchange(self, request: Request) -> Reply:
        response = self._transport.handle_request(sent := _as_httpx(request))
        if request.is_streamed and response.status_code == httpx.codes.OK:
            return _streamed_reply(sent, response, self._stream(response))
        return _reply(response, response.read())

    def close(self) -> None:
        self._transport.close()

    def _stream(self, response: httpx.Response) -> Generator[bytes, None, None]:
        with contextlib.closing(response):
            yield from response.iter_bytes()


class AsyncAdapter:
    def __init__(self, transport: httpx.AsyncBaseTransport) -> None:
        self._transport = transport

    async def exchange(self, request: Request) -> Reply:
        try:
            async with asyncio.timeout(request.give_up_at - time.monotonic()):
                response = await self._transport.handle_async_request(sent := _as_httpx(request))
                if request.is_streamed and response.status_code == httpx.codes.OK:
                    return _streamed_reply(sent, response, self._stream(response))
                return _reply(response, await response.aread())
        except TimeoutError:
            raise httpx.ReadTimeout("No reply came in time") from None

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _stream(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(response):
            async for data in response.aiter_bytes():
                yield data


def _as_httpx(request: Request) -> httpx.Request:
    headers = [line.partition(b": ")[::2] for line in request.head.splitlines()[1:-1]]
    remaining_s = max(request.give_up_at - time.monotonic(), 1e-6)
    timeout = httpx.Timeout(remaining_s, connect=connect_timeout_s(request.give_up_at))
    return httpx.Request(
        request.method,
        request.url,
        headers=headers,
        content=b"".join(request.body),
        extensions={"timeout": timeout.as_dict()},
    )


def _reply(response: httpx.Response, body: bytes, pieces: object = None) -> Reply:
    headers = {name.encode(): value.encode() for name, value in response.headers.items()}
    return Reply(response.status_code, headers, body, False, pieces)


def _streamed_reply(sent: httpx.Request, response: httpx.Response, pieces: object) -> Reply:
    # The deadline was for the first chunk, which comes with the head.
    sent.extensions["timeout"]["read"] = LONGEST_WAIT_S
    return _reply(response, b"", pieces)
