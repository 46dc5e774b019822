"""Requests that crash, hang or raise, and are sent again. On the virtual clock."""

import itertools
import math

import numpy as np
import pytest

from tests.support.simulation import Simulation
from unbatch.engine.failures.suspects import Suspects
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.models.validation import make_request
from unbatch.scheduling.job import Job
from unbatch.workers.messages import Cause, Failure


def slow_to_load(harm="crash", **settings):
    simulation = Simulation(10, **settings)
    simulation.workers.restart_s = 5
    simulation.at_intervals(5, 20).run(1).calls.clear()
    return (
        simulation.fail_on_negative_values(Cause.CRASHED)
        if harm == "crash"
        else simulation.hang_on_negative_values()
    )


@pytest.mark.parametrize("bad", [{}, {"timeout_ms": 2000}, {"rows": 100}], ids=str)
@pytest.mark.parametrize("harm", ["crash", "hang"])
@pytest.mark.parametrize("settings", [{}, {"isolate_failures": False}], ids=str)
def test_after_two_restarts_a_request_is_refused_at_once_and_others_are_served(harm, bad, settings):
    simulation = slow_to_load(harm, **settings).loop(1, "bad", pause_ms=500, value=-1, **bad)
    while simulation.workers.restarts < 2 and simulation.now < 200:
        simulation.run(1)
    simulation.run(6).calls.clear()
    simulation.at_intervals(100, 1000, "polite", timeout_ms=2000).run(101)

    assert simulation.workers.restarts == 2
    assert simulation.outcomes("polite") == {"ok": 100}
    assert {(call.outcome, call.latency_s) for call in simulation.calls if call.tag == "bad"} == {
        ("failed", 0)
    }
    assert "An identical request" in str(simulation.ended("failed")[-1].error)


def test_a_request_that_always_expires_in_company_is_still_convicted_and_its_company_is_not():
    simulation = slow_to_load()
    for _ in range(5):
        simulation.send("bad", value=-1, timeout_ms=1000)
        simulation.send("good", timeout_ms=1000)
        simulation.run(6)

    assert simulation.workers.restarts == 2
    assert simulation.outcomes("good")["ok"] >= 3
    assert not simulation.ended("failed", "good")


def test_copies_that_were_already_queued_are_refused_too():
    simulation = slow_to_load().at_intervals(10, 100, value=-1).run(30)

    assert (simulation.outcomes(), simulation.workers.restarts) == ({"failed": 10}, 2)


def test_a_conviction_ends_and_each_new_one_lasts_longer():
    simulation = slow_to_load().loop(1, pause_ms=5000, value=-1).run(1000)
    crashed_at = [start for start, batch in simulation.batches if batch[0].inputs["x"].min() < 0]

    assert np.diff(crashed_at).tolist() == pytest.approx([5, 120, 480], abs=6)


def test_a_request_is_not_convicted_by_deaths_that_it_has_since_survived():
    simulation = slow_to_load()
    for _ in range(3):
        failures = [Failure(Cause.CRASHED, "Killed.")]
        simulation.failure_of = lambda requests, failures=failures: failures.pop() if failures else None
        simulation.at_intervals(3, 100).run(6)

    assert simulation.outcomes() == {"ok": 9}
    assert simulation.dispatcher._culprits.suspects.watch_until == -math.inf


def test_a_caller_whose_every_request_crashes_the_model_is_slowed_down():
    number = itertools.count(1).__next__
    simulation = slow_to_load().loop(1, "bad", value=lambda: -number())
    simulation.at_intervals(600, 500, "polite", timeout_ms=2000).run(303)

    assert simulation.outcomes("polite")["ok"] > 0.8 * 600
    assert set(simulation.outcomes("bad")) == {"failed", "waiting"}


def test_errors_are_not_held_back_when_they_harm_nobody():
    number = itertools.count(1).__next__
    crashing = slow_to_load().loop(1, value=lambda: -number()).run(60)
    raising = Simulation(20).fail_on_negative_values().loop(1, value=lambda: -number()).run(5)

    assert max(call.latency_s for call in crashing.ended("failed")) < 10.1
    assert max(call.latency_s for call in raising.ended("failed")) < 0.021


def test_held_errors_go_out_when_the_server_starts_to_stop():
    simulation = Simulation(20).fail_on_negative_values().at_intervals(64, 0, value=-1).run(3)
    assert simulation.ended("waiting")

    simulation.dispatcher.stop_admitting()
    assert simulation.outcomes() == {"failed": 64}


def test_only_an_identical_request_is_refused():
    inputs = {"x": TensorSpec.parse("float32[n]"), "text": TensorSpec.parse("str")}
    model = Signature("m", inputs, inputs)

    def job(x, text):
        request = make_request(model, {"x": np.float32([x]), "text": [text]})
        return Job(request, 1, request.layout, 60, None)

    x, text, suspects = [0] * 1000, "a" * 1000, Suspects(model)
    suspects.convict(job(x, text), "It crashed.", now=0)

    assert suspects.screen(job(x, text), now=1).status == 500
    assert not suspects.screen(job([*x[:-1], 1], text), now=1)
    assert not suspects.screen(job(x, text[:-1] + "b"), now=1)
