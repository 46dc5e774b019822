"""When requests are due, in seconds from the start of a run."""

import itertools
import random
from collections.abc import Iterator

from unbatch_client.load.results import Load

ARRIVALS = ("poisson", "constant", "bursts")


def arrival_times_s(load: Load, seed: int) -> Iterator[float]:
    rate = load.rate
    assert rate is not None
    if load.arrivals == "poisson":
        draw = random.Random(seed).expovariate
        return itertools.accumulate((draw(rate) for _ in itertools.count()), initial=0.0)
    burst_size = load.burst_size or 1
    return ((index - index % burst_size) / rate for index in itertools.count())
