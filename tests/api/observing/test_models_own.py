"""A model's own logging and metrics, and its workers' usage."""

import asyncio
import logging
import math
import sys
import time

import pytest

import unbatch
from tests.api.observing.calls import logged, say, say_without_waiting
from tests.support.scraping import metric, samples
from tests.support.serving import until, wait_until
from unbatch.workers import monitor

TALKATIVE = {"model": "talkative", "worker": "0"}


def own(server, name, **labels):
    return [each.value for each in samples(server.http, name) if (each.name, each.labels) == (name, labels)]


def words_heard(server):
    return sum(
        each.value for each in samples(server.http, "words_total") if each.labels["model"] == "talkative"
    )


def test_its_log_joins_the_servers_once_and_at_the_servers_level(server):
    say(server, "warn")
    (heard,) = logged(server, message="Heard warn.")

    assert heard.items() >= {"level": "info", "logger": "mine", **TALKATIVE}.items()
    assert "Careful." in logged(server, logger="py.warnings", **TALKATIVE)[0]["message"]
    assert logged(server, message="Imported.", model="models.py")
    assert "Too fine" not in server.log


def test_its_metrics_are_current_even_while_it_runs(server, gate):
    text = f"wait {gate.path}"
    with say_without_waiting(server, text, "counted"):
        assert wait_until(lambda: own(server, "words_total", exported_model=text, **TALKATIVE)) == [1]
        wait_until(lambda: own(server, "word_length_bucket", le="+Inf", **TALKATIVE) == [words_heard(server)])

    assert math.isnan(*own(server, "unknown", **TALKATIVE))


def test_each_name_is_declared_once_and_the_servers_own_win(server):
    declared = [line.split()[2] for line in server.http.get("/metrics").text.splitlines() if "# TYPE" in line]

    assert len(declared) == len(set(declared))
    assert [each.value for each in samples(server.http) if each.name == "unbatch_ready"] == [1]
    assert "has a metric 'unbatch_ready', which is left out" in server.log


@pytest.mark.skipif(sys.platform != "linux", reason="They are read from /proc.")
def test_workers_memory_and_cpu_are_measured(server):
    def cpu_s():
        return sum(sum(each.cpu_times()[:2]) for each in server.workers)

    assert cpu_s() - 0.01 < metric(server.http, "worker_cpu_seconds_total") < cpu_s() + 0.01
    assert metric(server.http, "worker_resident_memory_bytes") == pytest.approx(
        sum(each.memory_info().rss for each in server.workers), rel=0.05
    )


def test_only_a_model_with_versions_has_that_label(server):
    assert metric(server.http, "traffic_share", model="ticks", version="2") == 1
    assert own(server, "unbatch_queue_duration_seconds_count", model="ticks", version="2")
    assert metric(server.http, "workers", model="double") == 1
    assert metric(server.http, "last_reload_successful") == 1


def test_its_last_words_are_kept(server):
    say(server, "crash")
    assert logged(server, message="Heard crash.")
    wait_until(lambda: say(server, "a").is_success)


async def test_a_program_hears_of_a_slow_load_and_from_its_model(caplog, monkeypatch, tmp_path):
    @unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"}, name="slow", check_independence=False)
    class Slow:
        def __init__(self):
            logging.info("Reading %s.", "\udcff")
            while not (tmp_path / "go").exists():
                time.sleep(0.005)

        def __call__(self, x):
            return x

    monkeypatch.setattr(monitor, "_FIRST_PROGRESS_S", 0.05)
    monkeypatch.setattr(monitor, "_MOST_BETWEEN_PROGRESS_S", 0.05)
    caplog.set_level(logging.INFO, "unbatch")
    progress = asyncio.create_task(
        until(lambda: "Worker 0 of model 'slow' is still loading, after " in caplog.text)
    )
    progress.add_done_callback(lambda _: (tmp_path / "go").touch())
    async with unbatch.Engine(Slow):
        await progress
        await asyncio.sleep(0.1)  # for any line too many

    assert ("unbatch.models.slow", logging.INFO, "Reading \\udcff.") in caplog.record_tuples
    assert caplog.messages[-1].startswith("Worker 0 of model 'slow' is ready, after ")
