"""The dashboard, the alerts and the autoscaler's query, in a real Prometheus that scrapes a loaded server."""

import contextlib
import json
import math
import shutil

import httpx
import pytest
import yaml

from tests.slow.deployment.programs import DOCKER, MODELS, read_yaml, run, running, status_of
from tests.slow.deployment.traffic import callers, double
from tests.support.serving import ServerProcess, free_port, wait_until
from unbatch_client import Client
from unbatch_client.errors import DeadlineExceeded, ModelError

API_KEY = "secret"
DASHBOARD = json.loads((DOCKER / "grafana/dashboard.json").read_text())
ALERTS = {rule["alert"] for rule in read_yaml(DOCKER / "prometheus/alerts.yml")["groups"][0]["rules"]}


class Prometheus:
    def __init__(self, url):
        self._url = url

    def get(self, path, **parameters):
        reply = httpx.get(f"{self._url}/api/v1/{path}", params=parameters, trust_env=False, timeout=30)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def values(self, query):
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]

    def wait_for(self, query):
        return wait_until(lambda: self.values(query), timeout_s=60)

    def alerts(self):
        """The summaries of those whose condition holds, even if not yet for long enough to fire."""
        active = self.get("alerts")["alerts"]
        return {alert["labels"]["alertname"]: alert["annotations"]["summary"] for alert in active}


@contextlib.contextmanager
def watched_server(folder, *arguments):
    """The shipped configuration, but faster, and with the labels that a pod would have."""
    with ServerProcess(*arguments, env={"UNBATCH_API_KEY": API_KEY}) as server:
        config = read_yaml(DOCKER / "prometheus/prometheus.yml")
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        target = {"targets": [f"127.0.0.1:{server.port}"], "labels": {"namespace": "models", "pod": "one"}}
        config["scrape_configs"][0] |= {"static_configs": [target], "authorization": {"credentials": API_KEY}}
        (folder / "prometheus.yml").write_text(yaml.dump(config))
        shutil.copy(DOCKER / "prometheus/alerts.yml", folder)

        address = f"127.0.0.1:{free_port()}"
        flags = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
        flags += [f"--web.listen-address={address}"]
        with running("prometheus", *flags, until=lambda: status_of(f"http://{address}/-/ready") == 200):
            prometheus = Prometheus(f"http://{address}")
            prometheus.wait_for("unbatch_ready")
            yield server, prometheus


@pytest.fixture(scope="module")
def after_healthy_load(tmp_path_factory):
    """Its models have a version, a cache, streams and state, since some panels show only those."""
    folder = tmp_path_factory.mktemp("prometheus")
    (config := folder / "unbatch.toml").write_text(
        f'[models.double.versions.1]\ntarget = "{MODELS}:Double"\ncache_bytes = 100_000\n'
        f'[models.countdown]\ntarget = "{MODELS.parents[1]}/ui/models.py:countdown"\n'
        f'[models.running]\ntarget = "{MODELS.parents[1]}/ui/models.py:running"\n'
    )
    with watched_server(folder, "--config", config) as (server, prometheus):
        with (
            callers(server.url, [30, 31, 32, 33, 34, 35], api_key=API_KEY),
            Client(server.url, api_key=API_KEY) as client,
        ):
            client.infer("countdown", {"n": [3]})
            client.infer("running", {"x": [1]}, parameters={"sequence_id": 1, "sequence_start": True})
            prometheus.wait_for('changes(unbatch_requests_total{outcome="ok"}[5m]) >= 5')
        yield prometheus


def panel_values(prometheus, panel):
    queries = [target["expr"] for target in panel["targets"]]
    return [prometheus.values(q.replace("$model", ".+").replace("$__rate_interval", "5m")) for q in queries]


def autoscaler_query():
    (rule,) = read_yaml(DOCKER / "kubernetes/prometheus-adapter.yaml")["rules"]["custom"]
    (metric,) = read_yaml(DOCKER / "kubernetes/base/autoscaler.yaml")["spec"]["metrics"]
    assert metric["pods"]["metric"]["name"] == rule["name"]["as"]
    query = rule["metricsQuery"].replace("<<.LabelMatchers>>", 'namespace="models",pod=~"one"')
    return f"{query.replace('<<.GroupBy>>', 'pod')} and on (pod) {rule['seriesQuery']}"


def test_the_shipped_configuration_is_valid():
    assert f"{len(ALERTS)} rules found" in run(
        "promtool", "check", "config", DOCKER / "prometheus/prometheus.yml"
    )


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_every_panel_has_numbers_to_show(after_healthy_load, panel):
    highest = 1.1 if panel["fieldConfig"]["defaults"]["unit"] == "percentunit" else math.inf
    for values in panel_values(after_healthy_load, panel):
        assert values
        assert all(0 <= value < highest for value in values)


def test_the_dashboard_can_list_the_models(after_healthy_load):
    query = DASHBOARD["templating"]["list"][1]["query"]
    series, label = query.removeprefix("label_values(").removesuffix(")").split(", ")

    assert after_healthy_load.get(f"label/{label}/values", **{"match[]": series}) == [
        "countdown",
        "double",
        "running",
    ]


def test_a_healthy_server_raises_no_alert(after_healthy_load):
    assert after_healthy_load.alerts() == {}


def test_each_fault_raises_its_alert(tmp_path):
    broken, raised = tmp_path / "broken", set()

    def expect(alert):
        summary = wait_until(lambda: prometheus.alerts().get(alert), timeout_s=60)
        assert "{{" not in summary and "error" not in summary
        raised.add(alert)

    with (
        watched_server(tmp_path, MODELS, "--init", f"broken_if={broken}") as (server, prometheus),
        Client(server.url, api_key=API_KEY, retries=0) as client,
    ):
        wait_until(lambda: not prometheus.alerts())

        with pytest.raises(ModelError):
            double(client, fault="raise")
        expect("UnbatchModelErrors")

        with pytest.raises(DeadlineExceeded):
            double(client, sleep_s=1.0, timeout_micros=100_000)
        expect("UnbatchOverloaded")

        with callers(server.url, [3] * 40, sleep_s=0.1, api_key=API_KEY):
            expect("UnbatchQueueBacklog")
            prometheus.wait_for(f"({autoscaler_query()}) > 1")

        for _ in range(3):
            client.wait_until_ready()
            with pytest.raises(ModelError):
                double(client, fault="crash")
        expect("UnbatchWorkersRestarting")

        prometheus.wait_for("min_over_time(unbatch_ready[3s]) == 1")
        broken.touch()
        (worker,) = server.workers
        worker.kill()
        expect("UnbatchWorkersMissing")
        expect("UnbatchNoReplicaReady")

        server.process.kill()
        expect("UnbatchReplicaDown")

    assert raised == ALERTS
