"""The command against the real server. Bounds follow from the model's sleeps, not the machine's speed."""

import contextlib
import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import termios

import pytest

from tests.client.gateway import Gateway
from tests.support.serving import LONGEST_STALL_S


def test_looping_callers_give_figures_that_agree_with_each_other(load):
    outcome = load(
        f"--concurrency 8 --parameter sleep_s=0.05 --rows 2 --deadline-ms 30000 --duration {LONGEST_STALL_S}"
    )
    run = outcome.results

    assert (outcome.exit_code, run["errors"], run["on_time_fraction"]) == (0, 0, 1)
    assert 0 < run["requests_per_second"] <= 40  # two requests fill a batch, which takes 50 ms
    assert run["rows_per_second"] == pytest.approx(2 * run["requests_per_second"], abs=0.02)
    assert 50 <= run["compute_ms"]["p50"] < run["latency_ms"]["p50"] <= run["latency_ms"]["p99"]
    assert run["queue_ms"]["p50"] >= 50
    assert sum(run["requests_by_batch_size"].values()) == run["requests"]
    assert run["requests_by_batch_size"]["4"] > 0
    assert run["generator_limit"] is None


def test_a_sweep_sends_what_each_rate_plans(load):
    results = load("--rate 50,200 --arrivals constant --warmup 0.05").results

    assert [(run["load"]["rate"], run["requests"], run["errors"]) for run in results["runs"]] == [
        (50, 10, 0),
        (200, 40, 0),
    ]
    assert "requests_per_second" not in results


def test_a_stall_shows_in_the_percentiles_even_through_one_connection(load):
    flags = "--rate 30 --arrivals constant --duration 3.5 --max-connections 1 --parameter fault=stall"
    outcome = load(f"{flags} --max-p99-ms 500")
    run = outcome.results

    # Only one request was at the server during the stall, but ninety were planned for those 3 s.
    assert run["latency_ms"]["p99"] > 2900
    assert run["latency_ms"]["p50"] > 1000
    assert run["on_time_fraction"] < 0.5
    assert min(moment["requests_per_second"] for moment in run["runs"][0]["timeline"]) == 0
    assert run["waited_for_connection"] > 80
    assert run["generator_limit"] is None
    assert outcome.exit_code == 1


def test_a_backlog_answered_afterwards_is_not_throughput(load):
    run = load("--rate 800 --arrivals constant --parameter sleep_s=0.01").results

    assert (run["requests"], run["errors"]) == (160, 0)
    assert run["requests_per_second"] <= 400


def test_requests_that_time_out_stay_in_the_percentiles(load, server):
    with Gateway(server.url) as gateway:
        gateway.script = ["pass_on", "trickle", "trickle"]
        run = load(f"--concurrency 2 --timeout {LONGEST_STALL_S} --duration 0.1", gateway.url).results

    assert run["errors_by_kind"] == {"timeout": 2}
    assert run["latency_ms"]["p50"] >= LONGEST_STALL_S * 1000


def test_errors_are_counted_by_kind_and_never_retried(load, server):
    with Gateway(server.url) as gateway:
        gateway.script = ["pass_on", "refuse", "refuse", "hang_up", "bad_gateway", "end_by_closing"]
        outcome = load("--rate 50 --arrivals constant", gateway.url)

    assert outcome.results["errors_by_kind"] == {"unavailable": 2, "connection": 1, "http_502": 1}
    assert (outcome.results["errors"], outcome.results["requests"], len(gateway.posts)) == (4, 10, 11)
    assert "2 unavailable: busy" in outcome.printed
    assert outcome.exit_code == 0


def test_the_deadline_goes_to_the_server_only_on_request(load, server):
    with Gateway(server.url) as gateway:
        load("--rate 1 --deadline-ms 25000 --duration 0.01", gateway.url)
        load("--rate 1 --deadline-ms 25000 --duration 0.01 --send-deadline --encoding json", gateway.url)

    _, unstated, _, stated = gateway.posts
    assert "timeout" not in unstated["parameters"]
    assert stated["parameters"]["timeout"] == 25_000_000
    assert len(stated["inputs"][0]["data"]) == 4


def test_it_says_when_the_generator_was_the_limit(load, monkeypatch):
    monkeypatch.setattr("unbatch_client.load.patterns.CATCH_UP_S", 0.02)
    monkeypatch.setattr("unbatch_client.load.runner.GRACE_S", 0.02)
    outcome = load("--rate 50000000 --duration 0.05 --max-connections 8")

    assert "The generator, not the server, was the limit" in outcome.printed
    assert outcome.results["errors_by_kind"]["not_sent"] > 1_000_000


def test_the_search_ends_on_the_highest_rate_that_passed(load, server):
    with Gateway(server.url) as gateway:
        gateway.script = ["pass_on"] * 6 + ["refuse"] * 100  # the trial, and then the whole first run
        flags = "--find-max-rate --arrivals constant --percentile 80 --deadline-ms 9000 --duration 0.05"
        outcome = load(flags, gateway.url)

    assert [run["load"]["rate"] for run in outcome.results["runs"]] == [100, 400, 200, 141, 119, 109, 104]
    assert (outcome.exit_code, outcome.results["max_rate"]["rate"]) == (0, 100)
    assert "The highest rate with p80 within 9" in outcome.printed


def test_a_search_that_finds_no_rate_fails(load):
    outcome = load("--find-max-rate --duration 0.02 --deadline-ms 1 --parameter sleep_s=0.005")

    assert (outcome.exit_code, outcome.results["max_rate"]["rate"]) == (1, None)
    assert "No rate kept p99 within 1 ms" in outcome.printed


def test_thresholds_set_the_exit_code(load):
    flags = "--rate 100 --deadline-ms 9000 --parameter fault=reject --parameter sleep_s=0.002"
    template = "--max-p50-ms {} --max-p99-ms {} --max-error-fraction {} --min-throughput {}"
    template += " --min-on-time-fraction {}"

    met = load(f"{flags} {template.format(9000, 9000, 0.9, 0.1, 0.01)} --duration {LONGEST_STALL_S}")
    crossed = load(f"{flags} {template.format(1, 1, 0, 9000, 1)}")

    assert (met.exit_code, crossed.exit_code) == (0, 1)
    assert re.findall(r"FAILED: .* (--\S+)", crossed.printed) == template.split()[::2]


def test_ctrl_c_after_live_progress_still_reports(server, tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    flags = "--model faulty --rate 100,200 --duration 9 --json - --report report.html"
    command = [sys.executable, "-m", "unbatch", "load", server.url, *flags.split()]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"errors/s" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        results = json.load(process.stdout)
    os.close(screen)

    assert (process.returncode, results["interrupted"], len(results["runs"])) == (130, True, 1)
    assert results["requests"] > 0
    assert results["duration_s"] < 9
    assert "Stopped early" in (tmp_path / "report.html").read_text()


def test_a_server_that_is_not_there_gets_a_message(load):
    with contextlib.closing(socket.socket()) as reserved:
        reserved.bind(("127.0.0.1", 0))
        outcome = load("--rate 1", f"127.0.0.1:{reserved.getsockname()[1]}")

    assert outcome.exit_code == 2
    assert "No answer from http://127.0.0.1" in outcome.printed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "give one of --concurrency"),
        ("--rate 1 --concurrency 1", "not allowed with"),
        ("--rate 1,0", "'0' is not a number above 0"),
        ("--rate nan", "'nan' is not a number above 0"),
        ("--rate 2,000", "commas separate the values of a sweep"),
        ("--concurrency 1.5", "'1.5' is not a whole number"),
        ("--find-max-rate --percentile 0.99", "not a percentile"),
        ("--rate 1 --dim seq=9:1", "ends before it starts"),
        ("--rate 1 --dim seq=4", "no such variable dimension"),
        ("--rate 1 --model mixed --values ids=0.5:1", "'ids': it takes whole numbers"),
        ("--rate 1 --model nameless", "nameless"),
        ("--rate 1 --report nowhere/report.html", "there is no folder 'nowhere'"),
        ("--rate 1 --report r.html --compare results.json", "doesn't otherwise use"),
        ("--rate 1 --inputs absent.npy", "absent.npy"),
        ("--rate 1 --values x=1 --parameter fault=reject", "Without any load, row 0"),
    ],
)
def test_a_mistake_is_named_before_any_load_is_sent(load, flags, cause):
    outcome = load(flags)

    assert (outcome.exit_code, outcome.results) == (2, None)
    assert cause in outcome.printed
