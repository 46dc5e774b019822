import pytest


@pytest.fixture
def server(shared_server):
    """A module's own FaultyServer, with no record of earlier tests' batches."""
    shared_server.forget_batches()
    return shared_server
