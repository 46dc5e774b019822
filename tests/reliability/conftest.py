import pytest

from tests.reliability.wire import FAST_PATH, FASTAPI_ROUTE


@pytest.fixture(params=[FAST_PATH, FASTAPI_ROUTE], ids=["fast", "fastapi"])
def query(request):
    """Runs a test down each path."""
    return request.param
