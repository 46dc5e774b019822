"""A day in the life of a model with versions, on one real server."""

import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import unbatch
from tests.support.serving import ServerProcess, wait_until
from unbatch_client import Client

SOURCE = """
import os, pathlib, time, unbatch

while pathlib.Path(__file__).with_name("wait").exists():
    time.sleep(0.01)
WEIGHT = int(pathlib.Path(__file__).with_name("weight").read_text())

@unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64[2]"}, per_row=True)
def any_name(x):
    return [WEIGHT, os.getpid()]
"""


class Operator:
    def __init__(self, folder):
        self.folder = folder
        self.share()

    def deploy(self, place, **files):
        (folder := self.folder / "models" / place).mkdir(parents=True, exist_ok=True)
        for name, text in {"model.py": SOURCE, **files}.items():
            (folder / name).write_text(str(text))

    def share(self, *shares):
        lines = [f"models.m.versions.{at}.share = {share}" for at, share in enumerate(shares, 1)]
        (self.folder / "u.toml").write_text("\n".join(lines))

    def reload(self, outcome="Reloaded"):
        earlier = self.server.log.count(outcome)
        self.server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.server.log.count(outcome) > earlier)

    def post(self, address):
        return self.server.http.post(f"/v1/models/{address}:predict", json={"instances": [0]})

    def ask(self, address="m"):
        """The version, its weight and its process."""
        reply = self.post(address).raise_for_status()
        return int(reply.headers["model-version"]), *reply.json()["predictions"][0]

    def index(self):
        entries = self.server.http.post("/v2/repository/index").json()
        return {f"{each['name']}/{each['version']}": (each["state"], each["reason"]) for each in entries}

    def control(self, name, action, **body):
        return self.server.http.post(f"/v2/repository/models/{name}/{action}", json=body)


def has_started(operator):
    try:
        return operator.post("m").status_code == 200
    except httpx.ConnectError:
        return False


@pytest.fixture(scope="module")
def operator(tmp_path_factory):
    operator = Operator(tmp_path_factory.mktemp("versions"))
    operator.deploy("m/1", weight=10)
    operator.deploy("slow/1", weight=0, wait="")
    arguments = "models", "--config", "u.toml", "--model-control"
    with ServerProcess(*arguments, cwd=operator.folder, wait=False) as operator.server:
        yield operator


def test_a_slow_loader_does_not_hold_up_the_others(operator):
    wait_until(lambda: has_started(operator))

    assert operator.index() == {"m/1": ("READY", ""), "slow/1": ("LOADING", "loading")}
    assert (
        operator.post("slow").status_code == operator.server.http.get("/v2/health/serving").status_code == 503
    )
    (operator.folder / "models/slow/1/wait").unlink()
    wait_until(lambda: "is serving on" in operator.server.log)


def test_a_canary_is_added_promoted_and_rolled_back_with_no_request_lost_and_no_needless_restart(operator):
    def keep_calling():
        while not done.wait(0.005):
            version, weight, _ = operator.ask()
            assert weight == 10 * version

    first, other, done = operator.ask(), operator.ask("slow"), threading.Event()
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_calling) for _ in range(2)]
        try:
            operator.deploy("m/2", weight=20)
            operator.share(3, 1)
            operator.reload()
            second = operator.ask("m/versions/2")
            for shares, expected in [((0, 1), second), ((1, 0), first)]:
                operator.share(*shares)
                operator.reload()
                assert {operator.ask() for _ in range(8)} == {expected}
        finally:
            done.set()
    for caller in callers:
        caller.result()
    operator.share(3, 1)
    operator.reload()

    assert Counter(operator.ask() for _ in range(40)) == pytest.approx({first: 30, second: 10}, abs=2)
    assert operator.ask("slow") == other


def test_each_protocol_names_versions(operator):
    http = operator.server.http
    with Client(operator.server.url) as client:
        result = client.infer("m/versions/2", {"x": 0})
    reply = http.post("/v2/models/m/versions/2/infer", content=http.get("/v2/models/m/example").content)

    assert (result["y"][0], result.model_version, reply.json()["model_version"]) == (20, "2", "2")
    assert http.get("/v2/models/m").json()["versions"] == ["1", "2"]
    assert [each["version"] for each in http.get("/v1/models/m").json()["model_version_status"]] == ["2", "1"]
    assert [each["version"] for each in http.get("/v2/models/m/versions/2/stats").json()["model_stats"]] == [
        "2"
    ]
    assert "Its versions are 1, 2" in operator.post("m/versions/3").json()["error"]


def test_a_broken_version_fails_alone_and_what_it_should_replace_stays(operator):
    models = operator.folder / "models"
    (models / "m/1").rename(models / "m/old")
    (models / "m/3").mkdir()
    operator.deploy("slow/1", weight=7)
    operator.share()
    operator.reload()

    assert operator.ask("slow")[1] == 7
    assert {operator.ask()[0] for _ in range(8)} == {1, 2}
    assert operator.index()["m/3"] == (
        "UNAVAILABLE",
        "models/m/3 has no model.py or model.onnx. It holds nothing.",
    )

    (models / "m/3").rmdir()
    operator.reload()
    assert operator.index() == {"m/2": ("READY", ""), "slow/1": ("READY", "")}


def test_a_bad_config_changes_nothing_and_shows_in_the_index(operator):
    operator.share("'half'")
    operator.reload("The reload failed")
    operator.share()

    assert operator.ask()[0] == 2
    assert "share is 'half'" in operator.index()["m/2"][1]


def test_a_configured_model_is_unloaded_and_loaded_on_request(operator):
    serving = operator.ask()
    assert operator.control("slow", "unload").status_code == 200
    operator.reload()

    assert (operator.post("slow").status_code, operator.index()["slow/1"]) == (
        404,
        ("UNAVAILABLE", "unloaded"),
    )
    assert operator.server.http.get("/v2/health/ready").status_code == 200
    assert {operator.control(name, "load").status_code for name in ("models/slow/1/model.py", "")} == {404}
    assert operator.control("slow", "load", parameters={"file:1/model.py": ""}).status_code == 400
    assert operator.control("slow", "load").status_code == 200
    assert (operator.ask("slow")[1], operator.ask()) == (7, serving)
    wait_until(lambda: len(operator.server.workers) == 2)


async def test_an_engine_takes_a_folder_and_a_version(operator):
    operator.deploy("m/5", weight=50)
    async with unbatch.Engine(operator.folder / "models/m") as engine:
        results = [await engine.infer({"x": 0}, version=version) for version in (None, 2)]

    assert [(each.model_version, each["y"][0]) for each in results] == [("5", 50), ("2", 20)]
