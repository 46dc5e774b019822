"""The parts that decide without a clock: arrivals, percentiles, the search and the diagnosis."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from unbatch_client.load import results
from unbatch_client.load.arrivals import arrival_times_s
from unbatch_client.load.distribution import Distribution
from unbatch_client.load.limits import generator_limit
from unbatch_client.load.results import Load, Spread
from unbatch_client.load.search import RateSearch


@pytest.fixture
def run():
    return results.read(Path(__file__).parent / "data/format-1.json").runs[0]


def arrivals(count, **load):
    return list(itertools.islice(arrival_times_s(Load(**load), seed=0), count))


def test_constant_arrivals_and_bursts_keep_the_same_rate():
    assert arrivals(5, rate=2, arrivals="constant") == [0, 0.5, 1, 1.5, 2]
    assert arrivals(5, rate=2, arrivals="bursts", burst_size=2) == [0, 0, 1, 1, 2]


def test_poisson_gaps_vary_as_much_as_their_mean():
    gaps_s = np.diff(arrivals(20_000, rate=100, arrivals="poisson"))

    assert [gaps_s.mean(), gaps_s.std()] == pytest.approx([0.01, 0.01], rel=0.03)


def test_percentiles_agree_with_numpys():
    durations_ms = np.random.default_rng(0).lognormal(3, 2, 10_000)
    distribution = Distribution()
    for duration_ms in durations_ms.tolist():
        distribution.add(duration_ms)

    spread = distribution.spread()

    expected = np.percentile(durations_ms, [50, 99, 99.9, 100], method="closest_observation")
    assert [spread.p50, spread.p99, spread.p999, spread.max] == pytest.approx(expected, rel=0.002)
    assert spread.mean == pytest.approx(durations_ms.mean(), abs=0.001)


@pytest.mark.parametrize("capacity", [1.3, 37, 100, 12_345])
@pytest.mark.parametrize("limit", [None, "it was busy"])
def test_the_search_ends_within_five_percent_and_owns_up_to_the_generator(run, capacity, limit):
    search = RateSearch(percentile=99.9)
    while rate := search.next_rate():
        on_time_fraction = 0.999 if rate <= capacity else 0.998
        search.record(
            replace(run, load=Load(rate=rate), on_time_fraction=on_time_fraction, generator_limit=limit)
        )

    assert capacity / 1.05 <= search.result().rate <= capacity
    assert search.result().is_lower_bound == bool(limit)


@pytest.mark.parametrize(
    ("load", "busy_fraction", "lag_ms", "latency_ms", "is_limit"),
    [
        (Load(concurrency=8), 0.95, None, 1, True),
        (Load(concurrency=8), 0.5, None, 1, False),
        (Load(rate=1000), 0.95, 0.1, 1, False),
        (Load(rate=1000), 0.5, 40, 45, True),
        (Load(rate=1000), 0.5, 40, 2000, False),
    ],
)
def test_when_the_generator_is_blamed(run, load, busy_fraction, lag_ms, latency_ms, is_limit):
    spreads = {"send_lag_ms": Spread(p99=lag_ms), "latency_ms": Spread(p99=latency_ms)}
    measured = replace(run, load=load, generator_busy_fraction=busy_fraction, **spreads)

    assert bool(generator_limit(measured)) == is_limit
