"""The live page's figures, and its sentence about what limits throughput."""

import numpy as np
import pytest

from unbatch.api.routes.ui.activity import Activity, between, overhead_share, read
from unbatch.api.routes.ui.advice import Workload, advise, bottleneck
from unbatch.engine.door import Timing
from unbatch.engine.served import Status
from unbatch.engine.stats import Stats
from unbatch.models.settings import ModelSettings
from unbatch_client.errors import InvalidArgument, Unavailable

CROWD = {"answered_per_s": 100, "in_flight": 30, "busy_workers": 1, "batch_rows": 20}


def reading(stats, at, busy_s=0.0):
    return read(stats, Status(7, 0, 1, busy_s, None, False), at)


def test_figures_cover_only_what_happened_between_two_readings():
    stats = Stats()
    stats.count_successes(1000, 9.0, Timing())
    first = reading(stats, at=10, busy_s=5)
    stats.count_successes(8, 0.5, Timing(queue_s=0.125))
    stats.count_error(InvalidArgument())
    stats.count_error(Unavailable())
    stats.count_batches(rows=2, duration_s=1)
    stats.count_batches(rows=6, duration_s=1)
    stats.count_elements(20, padding_elements=4)

    assert between(first, reading(stats, at=12, busy_s=8)) == Activity(
        answered_per_s=4,
        failed_per_s=1,
        shed_per_s=0.5,
        latency_ms={"p50": 500, "p90": 500, "p99": 500},
        in_flight=2,
        waiting_share=0.25,
        batch_rows=4,
        batch_s=1,
        padding_share=0.2,
        busy_workers=1.5,
        queued_rows=7,
    )


@pytest.mark.parametrize("median_s", [0.0003, 0.011, 0.051, 2.6])
def test_percentiles_are_within_a_tenth_of_the_truth(median_s):
    stats, latencies_s = Stats(), median_s * np.random.default_rng(0).lognormal(0, 0.4, 1000)
    first = reading(stats, at=0)
    for latency_s in latencies_s:
        stats.count_successes(1, latency_s, Timing())

    shown = between(first, reading(stats, at=1)).latency_ms
    true_ms = 1e3 * np.percentile(latencies_s, [50, 90, 99], method="inverted_cdf")
    assert list(shown.values()) == pytest.approx(true_ms, rel=0.1)
    assert stats.latency_s.counts == np.histogram(latencies_s, [0, *stats.latency_s.bounds, 1e9])[0].tolist()


@pytest.mark.parametrize(("fixed_s", "rows", "share"), [(0, 10, 0), (30, 10, 0.75), (0, 1, 1)])
def test_overhead_is_the_part_of_a_batch_that_does_not_grow_with_it(fixed_s, rows, share):
    stats = Stats()
    stats.count_batches(1, duration_s=fixed_s + 1)

    assert overhead_share(stats, Activity(batch_rows=rows, batch_s=fixed_s + rows)) == pytest.approx(share)


def sentence(figures, http_share=0.1, settings=None, **traits):
    activity = Activity(**figures)
    return advise(activity, Workload("m", ModelSettings(**settings or {}), activity, **traits), http_share)


@pytest.mark.parametrize(
    ("figures", "others", "words"),
    [
        ({}, {"http_share": 1}, "no requests are arriving"),
        ({"failed_per_s": 5, "busy_workers": 0.1}, {}, "No request is being answered"),
        (CROWD, {"http_share": 0.95}, "HTTP process is the limit, at 95%"),
        (CROWD | {"in_flight": 0.9}, {"http_share": 0.95}, "callers are the limit"),
        (CROWD, {"settings": {"workers": 4}}, "callers are the limit, and the model is busy 25%"),
        (CROWD, {}, "batches of 20 out of 64"),
        (CROWD | {"batch_rows": 63}, {}, "a higher max_batch_size"),
        (CROWD | {"batch_rows": 63}, {"overhead_share": 0.05}, "would gain little: more workers"),
        (CROWD | {"in_flight": 0.9, "batch_rows": 64}, {}, "model is the limit"),
        (CROWD | {"in_flight": 0, "answered_per_s": 0}, {"streams": True}, "model is the limit"),
        (CROWD | {"batch_rows": 1}, {"is_unbatched": True}, "requests run alone"),
        (CROWD | {"padding_share": 0.7}, {}, "70% of what it computes is padding"),
        ({"busy_workers": 1, "queued_rows": 9}, {}, "model is the limit"),
        (CROWD | {"busy_workers": 0.2, "shed_per_s": 9}, {}, "longer deadlines"),
        (
            CROWD | {"busy_workers": 0.2, "waiting_share": 0.9},
            {"settings": {"batch_timeout_micros": 50_000}},
            "a lower batch_timeout_micros",
        ),
    ],
)
def test_the_sentence_names_the_limit(figures, others, words):
    assert words in sentence(figures, **others)


def test_the_bottleneck_is_the_slowest_of_the_busiest_steps():
    def step(name, busy_workers, row_s):
        return Workload(name, ModelSettings(), Activity(busy_workers=busy_workers), row_s=row_s)

    steps = [step("batching", 1.0, 0.001), step("full", 0.95, 0.004), step("once slow", 0.2, 0.009)]
    assert bottleneck(steps).name == "full"
