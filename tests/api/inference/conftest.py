from pathlib import Path

import httpx
import pytest

from tests.support.serving import until
from tests.support.sockets import Caller
from tests.support.wire import head
from unbatch.api.http.site import Site
from unbatch.api.inference.large import LargeMessages
from unbatch.api.inference.router import Router
from unbatch.api.routes.app import answer, create_app
from unbatch.api.routes.dependencies import Service
from unbatch.api.settings import ServerSettings
from unbatch.engine.loading.repository import Repository
from unbatch.engine.plans.plan import Plan


@pytest.fixture(scope="package")
def plan():
    return Plan([str(Path(__file__).with_name("models.py"))])


@pytest.fixture(scope="module")
async def repository(plan):
    await (repository := Repository()).load(plan)
    yield repository
    await repository.stop()


@pytest.fixture(scope="module")
async def site(repository):
    """The server's own parts, wired as it wires them, but with no listener."""
    site = Site(ServerSettings(max_buffered_bytes=2**25))
    large, app = LargeMessages(site.settings, site.budget), create_app(Service(site, repository))
    site.router = Router(repository, large, lambda exchange: answer(app, exchange))
    site.turn.handle = site.router.handle
    yield site
    await large.stop()


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, site):
        self._site = site

    async def handle_async_request(self, request):
        start = head(request.url.raw_path.decode(), request.headers, request.method).replace(
            b"host: test\r\n", b"", 1
        )
        caller = Caller(self._site).send(start + await request.aread())
        await until(lambda: caller.received)
        status, _, body = caller.replies[0]
        return httpx.Response(status, content=body)


@pytest.fixture
def http(site):
    """An ordinary client, joined to the site's connections without a socket."""
    return httpx.AsyncClient(base_url="http://localhost:8000", transport=_Transport(site))
