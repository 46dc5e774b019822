"""The manifests, against a real kube-apiserver. There is no node, so no pod runs."""

import json
import secrets
import subprocess

import pytest
import yaml

from tests.slow.deployment.programs import CONDA_BIN, DOCKER, read_yaml, run, running, status_of
from tests.support.serving import ServerProcess, free_port, make_certificate

MANIFESTS = DOCKER / "kubernetes"
ANY_GRPC_PORT = ("--grpc-port", 0)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """The command, for a namespace that admits only pods that meet the restricted security standard."""
    folder = tmp_path_factory.mktemp("cluster")
    certificate, key = make_certificate(folder)
    token, port = secrets.token_hex(), free_port()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    (folder / "kubeconfig").touch()
    url, etcd_url, peer_url = f"https://127.0.0.1:{port}", *(f"http://127.0.0.1:{free_port()}" for _ in "12")
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": etcd_url,
        "advertise-client-urls": etcd_url,
        "listen-peer-urls": peer_url,
    }
    api_server = {
        "etcd-servers": etcd_url,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",  # the others refuse to advertise loopback
        "secure-port": port,
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens.csv",
        "service-account-issuer": url,
        "service-account-key-file": certificate,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    client = {"kubeconfig": folder / "kubeconfig", "cache-dir": folder / "cache", "server": url}
    kubectl = command("kubectl", client | {"certificate-authority": certificate, "token": token})

    def is_ready():
        return status_of(f"{url}/readyz", headers={"Authorization": f"Bearer {token}"}) == 200

    with running(*command("etcd", etcd)), running(*command("kube-apiserver", api_server), until=is_ready):
        run(*kubectl, "create", "namespace", "models")
        run(*kubectl, "label", "namespace", "models", "pod-security.kubernetes.io/enforce=restricted")
        run(*kubectl, "create", "serviceaccount", "default", "--namespace=models")
        yield [*kubectl, "--namespace=models", "--warnings-as-errors"]


@pytest.fixture(scope="module", params=["base", "gpu"])
def overlay(request):
    return request.param


@pytest.fixture(scope="module")
def stored(kubectl, overlay):
    """The overlay's objects by kind, as the server stored them."""
    applied = run(*kubectl, "apply", "--validate=strict", "--kustomize", MANIFESTS / overlay, "--output=json")
    return {item["kind"]: item for item in json.loads(applied)["items"]}


@pytest.fixture(scope="module")
def pod(stored):
    return stored["Deployment"]["spec"]["template"]["spec"]


def command(program, flags):
    return [CONDA_BIN / program, *(f"--{name}={value}" for name, value in flags.items())]


def try_pod(kubectl, spec):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
    create = [*kubectl, "create", "--dry-run=server", "--validate=strict", "--filename=-"]
    return subprocess.run(create, input=yaml.dump(pod), capture_output=True, text=True).stderr


def settings(container):
    return {variable["name"]: variable["value"] for variable in container["env"] if "value" in variable}


def drain_s(container):
    return sum(float(settings(container)[f"UNBATCH_SHUTDOWN_{part}_SECONDS"]) for part in ("DELAY", "GRACE"))


def test_the_objects_refer_to_each_other(stored, pod):
    deployment, service = stored["Deployment"], stored["Service"]["spec"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]

    assert service["selector"] == labels
    ports = {port["name"]: port["containerPort"] for port in pod["containers"][0]["ports"]}
    assert [port["targetPort"] for port in service["ports"]] == list(ports)
    assert settings(pod["containers"][0])["UNBATCH_GRPC_PORT"] == str(ports["grpc"])
    assert stored["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert (
        stored["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    )


def test_the_pod_is_admitted_and_a_faulty_one_is_not(kubectl, pod):
    assert try_pod(kubectl, pod) == ""
    assert "violates PodSecurity" in try_pod(kubectl, pod | {"securityContext": {}})
    assert "unknown field" in try_pod(kubectl, pod | {"enableServiceLink": False})


def test_the_pod_gets_no_service_links_and_has_time_to_drain(pod):
    assert pod["enableServiceLinks"] is False
    assert drain_s(pod["containers"][0]) < pod["terminationGracePeriodSeconds"]


def test_only_the_gpu_overlay_asks_for_a_gpu(overlay, pod):
    (container,) = pod["containers"]
    expected = {"base": ("unbatch", None), "gpu": ("unbatch:cuda", "1")}[overlay]

    assert (container["image"], container["resources"]["limits"].get("nvidia.com/gpu")) == expected


def test_the_server_takes_the_pods_settings_and_its_probes_need_no_key(pod):
    (container,) = pod["containers"]
    with ServerProcess(*ANY_GRPC_PORT, env=settings(container) | {"UNBATCH_API_KEY": "secret"}) as server:
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert server.http.get(container[probe]["httpGet"]["path"]).status_code == 200


def test_the_kserve_container_is_a_valid_pod_that_serves_a_stored_config(kubectl, tmp_path):
    (container,) = read_yaml(MANIFESTS / "kserve/serving-runtime.yaml")["spec"]["containers"]
    assert try_pod(kubectl, {"containers": [container]}) == ""
    assert drain_s(container) < 30

    (tmp_path / "unbatch.toml").write_text('[models.stored]\ntarget = "unbatch.demo.digits:Digits"\n')
    _, *arguments = (argument.replace("/mnt/models", str(tmp_path)) for argument in container["args"])
    with ServerProcess(*arguments, *ANY_GRPC_PORT, env=settings(container)) as server:
        assert server.http.get(container["readinessProbe"]["httpGet"]["path"]).status_code == 200
        assert server.http.get("/v2/models/stored/ready").status_code == 200
