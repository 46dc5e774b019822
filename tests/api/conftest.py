from pathlib import Path

import pytest

from tests.support.serving import ServerProcess


@pytest.fixture(scope="package")
def server():
    with ServerProcess(Path(__file__).with_name("served_models.py")) as server:
        yield server
