import pytest

from tests.support.wire import FAST_PATH, FASTAPI_ROUTE


@pytest.fixture(params=[FAST_PATH, FASTAPI_ROUTE], ids=["fast", "fastapi"])
def query(request):
    """Runs a test down each path."""
    return request.param


@pytest.fixture
def server(shared_server):
    """A module's own FaultyServer, with no record of earlier tests' batches."""
    shared_server.forget_batches()
    return shared_server
