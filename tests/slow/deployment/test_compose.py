"""compose.yaml as Docker Compose reads it, and against the files that refer to it."""

import json
import re
from pathlib import Path

import pytest

from tests.slow.deployment.programs import CONDA_BIN, DOCKER, read_yaml, run


@pytest.fixture(scope="module")
def services():
    config = run(
        CONDA_BIN / "docker-compose", "--file", DOCKER / "compose.yaml", "config", "--format", "json"
    )
    return json.loads(config)["services"]


def test_haproxy_and_prometheus_know_every_replica(services):
    replicas = [f"{name}:8000" for name in services if name.startswith("replica")]
    grpc_port = services["replica-1"]["environment"]["UNBATCH_GRPC_PORT"]
    grpc_replicas = [replica.replace("8000", grpc_port) for replica in replicas]
    config = (DOCKER / "haproxy.cfg").read_text()
    (job,) = read_yaml(DOCKER / "prometheus/prometheus.yml")["scrape_configs"]

    assert re.findall(r"\$\{REPLICA_\d+-(.*)\}", config) == replicas * 2  # in each backend
    assert re.findall(r"\$\{GRPC_REPLICA_\d+-(.*)\}", config) == grpc_replicas
    assert job["static_configs"][0]["targets"] == replicas


def test_every_mounted_file_exists(services):
    volumes = [volume for service in services.values() for volume in service.get("volumes", [])]

    assert {Path(volume["source"]).exists() for volume in volumes if volume["type"] == "bind"} == {True}


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]

    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_a_replica_has_time_to_drain(services):
    replica = services["replica-1"]
    drain_s = sum(float(value) for name, value in replica["environment"].items() if "_SHUTDOWN_" in name)

    assert 0 < drain_s < float(replica["stop_grace_period"].removesuffix("s"))
