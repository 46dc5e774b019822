import asyncio
import contextlib
import inspect
from pathlib import Path

import pytest

import unbatch
from tests.client.gateway import Gateway
from unbatch_client import AsyncClient, Client


@pytest.fixture(scope="package")
def server():
    with unbatch.Server(str(Path(__file__).with_name("models.py")), port=0) as server:
        yield server


@pytest.fixture
def gateway(server):
    with Gateway(server.url) as gateway:
        yield gateway


class Awaiting:
    """An AsyncClient with Client's interface, so that one test covers both."""

    def __init__(self, runner, client):
        self._runner = runner
        self._client = client

    def __getattr__(self, name):
        def call(*args, **kwargs):
            started = getattr(self._client, "aclose" if name == "close" else name)(*args, **kwargs)
            return self._iterate(started) if inspect.isasyncgen(started) else self._wait(started)

        return call

    def _wait(self, awaitable):
        return self._runner.get_loop().run_until_complete(awaitable)

    def _iterate(self, results):
        try:
            while (result := self._wait(anext(results, None))) is not None:
                yield result
        finally:
            self._wait(results.aclose())


@pytest.fixture(params=["Client", "AsyncClient"])
def connect(request):
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))

        def connect(url, **options):
            is_blocking = request.param == "Client"
            client = Client(url, **options) if is_blocking else Awaiting(runner, AsyncClient(url, **options))
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def client(connect, server):
    return connect(server.url)
