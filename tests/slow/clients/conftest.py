"""`make test-clients` runs these in kserve's environment, against a server in the project's own."""

import os

import pytest

from tests.support.docs_examples import REPOSITORY
from tests.support.serving import ServerProcess

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture(scope="session")
def server():
    targets = [REPOSITORY / "tests/api/protocols/models.py", REPOSITORY / "tests/slow/clients/shout.py"]
    with ServerProcess(*targets, command=[REPOSITORY / ".venv/bin/unbatch"]) as server:
        yield server
