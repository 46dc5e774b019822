"""A model's own logging and metrics, and its workers' usage."""

import asyncio
import logging
import math
import sys
import time

import pytest

import unbatch
from tests.api.observing.calls import logged, say, say_without_waiting
from tests.api.protocols.scraping import metric, samples
from tests.support.serving import wait_until
from unbatch.workers import monitor

TALKATIVE = {"model": "talkative", "worker": "0"}


def own(server, name, **labels):
    return [each.value for each in samples(server.http) if (each.name, each.labels) == (name, labels)]


def test_its_log_joins_the_servers_once_and_at_the_servers_level(server):
    say(server, "warn")
    (heard,) = logged(server, message="Heard warn.")

    assert heard.items() >= {"level": "info", "logger": "mine", **TALKATIVE}.items()
    assert "Careful." in logged(server, logger="py.warnings", **TALKATIVE)[0]["message"]
    assert logged(server, message="Imported.", model="models.py")
    assert "Too fine" not in server.log


def test_its_metrics_are_current_even_while_it_runs(server, tmp_path):
    say(server, "a")
    (before,) = own(server, "words_total", exported_model="inner", **TALKATIVE)
    with say_without_waiting(server, f"wait {tmp_path}/gate", "counted"):
        logged(server, message=f"Heard wait {tmp_path}/gate.")
        assert own(server, "words_total", exported_model="inner", **TALKATIVE) == [before + 1]
        (tmp_path / "gate").touch()

    assert own(server, "word_length_bucket", le="+Inf", **TALKATIVE) == [before + 1]
    assert math.isnan(*own(server, "unknown", **TALKATIVE))


def test_each_name_is_declared_once_and_the_servers_own_win(server):
    declared = [line.split()[2] for line in server.http.get("/metrics").text.splitlines() if "# TYPE" in line]

    assert len(declared) == len(set(declared))
    assert [each.value for each in samples(server.http) if each.name == "unbatch_ready"] == [1]
    assert "has a metric 'unbatch_ready', which is left out" in server.log


@pytest.mark.skipif(sys.platform != "linux", reason="They are read from /proc.")
def test_workers_memory_and_cpu_are_measured(server):
    def total(name):
        return sum(each.value for each in samples(server.http) if each.name == f"unbatch_{name}")

    workers = server.workers
    memory, cpu_s = total("worker_resident_memory_bytes"), total("worker_cpu_seconds_total")

    assert memory == pytest.approx(sum(each.memory_info().rss for each in workers), rel=0.05)
    assert cpu_s == pytest.approx(sum(sum(each.cpu_times()[:2]) for each in workers), abs=0.05)


def test_only_a_model_with_versions_has_that_label(server):
    assert metric(server.http, "traffic_share", model="ticks", version="2") == 1
    assert own(server, "unbatch_queue_duration_seconds_count", model="ticks", version="2")
    assert metric(server.http, "workers", model="double") == 1
    assert metric(server.http, "last_reload_successful") == 1


def test_its_last_words_are_kept(server):
    say(server, "crash")
    assert logged(server, message="Heard crash.")
    wait_until(lambda: say(server, "a").is_success)


async def test_a_program_hears_of_a_slow_load_and_from_its_model(caplog, monkeypatch):
    @unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"}, name="slow", check_independence=False)
    class Slow:
        def __init__(self):
            logging.info("Reading %s.", "\udcff")
            time.sleep(0.3)

        def __call__(self, x):
            return x

    monkeypatch.setattr(monitor, "_FIRST_PROGRESS_S", 0.05)
    monkeypatch.setattr(monitor, "_MOST_BETWEEN_PROGRESS_S", 0.05)
    caplog.set_level(logging.INFO, "unbatch")
    async with unbatch.Engine(Slow):
        await asyncio.sleep(0.1)

    assert ("unbatch.models.slow", logging.INFO, "Reading \\udcff.") in caplog.record_tuples
    assert "Worker 0 of model 'slow' is still loading, after " in caplog.text
    assert caplog.messages[-1].startswith("Worker 0 of model 'slow' is ready, after ")
