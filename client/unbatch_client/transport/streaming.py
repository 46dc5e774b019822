"""Streams go through httpx's stock transports, which give a body piece by piece, and only as it is read.

Each stream has a transport and a connection of its own, so there is no pool to rescan or to close.
"""

from typing import Any

import httpx

from unbatch_client.endpoint import Endpoint


class BlockingStreams(httpx.BaseTransport):
    def __init__(self, endpoint: Endpoint) -> None:
        self._options = _options(endpoint)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return httpx.HTTPTransport(**self._options).handle_request(request)


class AsyncStreams(httpx.AsyncBaseTransport):
    def __init__(self, endpoint: Endpoint) -> None:
        self._options = _options(endpoint)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return await httpx.AsyncHTTPTransport(**self._options).handle_async_request(request)


def _options(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "verify": endpoint.tls or False,  # without TLS, loading the authorities would only take time
        "uds": endpoint.unix_socket,
        "limits": httpx.Limits(max_keepalive_connections=0),
    }
