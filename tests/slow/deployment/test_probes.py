"""The readiness probes of the Kubernetes manifests, through a replica's life."""

import signal

import pytest

from tests.slow.deployment.programs import DOCKER, read_yaml, status_of
from tests.slow.deployment.two_models import TwoModels
from tests.support.serving import ServerProcess, wait_until

POD = read_yaml(DOCKER / "kubernetes/base/deployment.yaml")["spec"]["template"]["spec"]
RUNTIME = read_yaml(DOCKER / "kubernetes/kserve/serving-runtime.yaml")["spec"]


@pytest.fixture(params=[POD, RUNTIME], ids=["base", "kserve"])
def probe(request):
    (container,) = request.param["containers"]
    return lambda server: status_of(server.url + container["readinessProbe"]["httpGet"]["path"])


def test_a_pod_stays_in_service_until_its_last_model_is_down(probe, tmp_path):
    with TwoModels(tmp_path, {}) as server:
        server.break_model("other")
        assert probe(server) == 200
        server.break_model("double")
        assert probe(server) == 503


def test_a_draining_pod_is_out_of_service(probe):
    with ServerProcess(env={"UNBATCH_SHUTDOWN_DELAY_SECONDS": "30"}) as server:
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: probe(server) == 503, timeout_s=10)
        server.process.kill()


def test_a_loading_pod_is_out_of_service(probe, tmp_path):
    (tmp_path / "slow.py").write_text("import time; time.sleep(60)")
    with ServerProcess(tmp_path / "slow.py", wait=False) as server:
        assert wait_until(lambda: probe(server)) == 503
