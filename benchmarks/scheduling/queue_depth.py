"""The scheduler's own time per request, with 1,000 and with 10,000 requests queued. No server runs."""

import itertools
import random
import time
from collections.abc import Callable
from functools import partial

import msgspec
import numpy as np

from benchmarks.harness.report import Figures, Report, number, verdict
from benchmarks.harness.trials import in_rounds
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.models.validation import make_request
from unbatch.scheduling.job import Job
from unbatch.scheduling.scheduler import Scheduler

_SHALLOW, _DEEP = 1_000, 10_000
_MAX_RATIO = 1.5
_BATCH_S = 0.001  # on the scheduler's clock

_SPECS = {"x": TensorSpec.parse("float32[seq]")}
_UNPADDED, _PADDED = Signature("model", _SPECS, _SPECS), Signature("model", _SPECS, _SPECS, pad={"x": 0})
# Each has a signature, a number of different lengths, and the deadlines stated, in seconds.
_KINDS: dict[str, tuple[Signature, int, list[int | None]]] = {
    "one shape": (_UNPADDED, 1, [None]),
    "mixed deadlines": (_UNPADDED, 1, [None, 20, 40, 80]),
    "8 shapes": (_UNPADDED, 8, [None]),
    "256 padded lengths": (_PADDED, 256, [None]),
}


def request_maker(kind: str) -> Callable[[float], Job]:
    signature, lengths, timeouts_s = _KINDS[kind]
    samples = [make_request(signature, {"x": np.zeros((1, 1 + at), np.float32)}) for at in range(lengths)]
    choose = random.Random(0).choice
    ids = itertools.count(1)

    def arriving_at(now: float) -> Job:
        timeout_s = choose(timeouts_s)
        request = msgspec.structs.replace(
            choose(samples),
            id=next(ids),
            arrived_at=now,
            timeout_micros=timeout_s and timeout_s * 10**6,
        )
        return Job(request, request.id, request.layout, now + (timeout_s or 60), None)

    return arriving_at


def _add(scheduler: Scheduler, jobs: list[Job]) -> None:
    scheduler.add(jobs, len(jobs), sum([job.layout.nbytes for job in jobs]))


def measure(kind: str, depth: int, seconds: float) -> Figures:
    """Makes the engine's calls for batch after batch, and refills the queue to `depth` after each."""
    scheduler, arriving_at = Scheduler(_KINDS[kind][0], ModelSettings()), request_maker(kind)
    _add(scheduler, [arriving_at(0) for _ in range(depth)])
    now, spent_s, served = 0.0, 0.0, 0
    while spent_s < seconds / 25:
        arrivals = [arriving_at(now) for _ in range(depth - scheduler.queue.rows)]
        started_at = time.perf_counter()
        if arrivals:
            _add(scheduler, arrivals)
        scheduler.due_at(now, 1)
        batch = scheduler.take_batch(now)
        now += _BATCH_S
        scheduler.take_hopeless(now)
        scheduler.on_batch_done(batch, len(batch), len(batch), scheduler.packer.size(batch), _BATCH_S, now)
        spent_s += time.perf_counter() - started_at
        served += len(batch)
    return {"micros_per_request": 1e6 * spent_s / served}


def run(report: Report) -> None:
    rows = []
    for kind in _KINDS:
        results = in_rounds(report, kind, (_SHALLOW, _DEEP), partial(measure, kind))
        shallow, deep = (figures["micros_per_request"] for figures in results.values())
        rows.append(
            {
                "Requests": kind,
                f"{_SHALLOW:,} queued, µs": number(shallow),
                f"{_DEEP:,} queued, µs": number(deep),
                "Ratio": f"{deep / shallow:.2f}",
                "Verdict": verdict(deep / shallow <= _MAX_RATIO),
            }
        )
    report.table(f"Scheduling time per request: at most {_MAX_RATIO} times as much in the deeper queue", rows)
