from pathlib import Path

import pytest

from tests.api.observing.receiver import Receiver
from tests.support.serving import ServerProcess, free_port


@pytest.fixture(scope="package")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="package")
def grpc_port():
    return free_port()


@pytest.fixture(scope="package")
def server(receiver, grpc_port):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "OTEL_BSP_SCHEDULE_DELAY": "10"}
    flags = (
        "--access-log",
        "--grpc-port",
        grpc_port,
        "--log-format",
        "json",
        "--config",
        Path(__file__).with_name("unbatch.toml"),
    )
    with ServerProcess(Path(__file__).with_name("models.py"), *flags, env=env) as server:
        yield server
