"""Times a model at each batch size."""

import statistics
import time
from collections.abc import AsyncIterator, Sequence
from itertools import cycle, islice

from unbatch.checking.trials import Trials
from unbatch.models.request import Request

_MAX_RUNS = 25
_TIME_PER_SIZE_S = 0.3
_LAST_BATCH_S = 2  # larger batches would try the user's patience


async def time_batches(trials: Trials, rows: Sequence[Request]) -> AsyncIterator[tuple[int, float]]:
    """Each size and its median seconds, for unpadded batches of rows shaped like the first."""
    alike = [
        row
        for row in rows
        if (row.layout.key, row.layout.extent) == (rows[0].layout.key, rows[0].layout.extent)
    ]
    if trials.signature.string_inputs:
        alike = alike[:1]  # texts of one length may still differ in tokens
    most = trials.settings.max_rows
    for size in trials.settings.allowed_batch_sizes or sorted(
        {most, *(2**n for n in range(most.bit_length()))}
    ):
        batch = list(islice(cycle(alike), size))
        if not trials.fits(batch):
            return
        await trials.run(batch)  # the first run of a shape allocates, or compiles
        durations_s: list[float] = []
        while len(durations_s) < _MAX_RUNS and sum(durations_s) < _TIME_PER_SIZE_S:
            started_at = time.perf_counter()
            await trials.run(batch)
            durations_s.append(time.perf_counter() - started_at)
        yield size, statistics.median(durations_s)
        if min(durations_s) > _LAST_BATCH_S:
            return
