from pathlib import Path

import openai
import pytest

from tests.support.serving import ServerProcess

LIMITS = ("--max-strings", 6000, "--max-json-depth", 10, "--max-body-bytes", 2**24)


@pytest.fixture(scope="package")
def server():
    with ServerProcess(Path(__file__).with_name("models.py"), "--log-format", "json", *LIMITS) as server:
        yield server


@pytest.fixture(scope="package")
def http(server):
    return server.http


@pytest.fixture(scope="package")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        yield client
