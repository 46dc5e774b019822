"""Runs the real Dispatcher on a virtual clock, with workers whose model only takes time."""

import heapq
import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from tests.support.virtual_workers import BatchWorker, VirtualPool
from unbatch.checking.guard import Guard
from unbatch.engine.dispatcher import Dispatcher
from unbatch.engine.stats import Stats
from unbatch.models.parameters import ParameterSpec
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.models.validation import make_request
from unbatch.workers.messages import Cause, Failure

MS = 1e-3


OUTCOMES = {400: "invalid", 413: "too large", 500: "failed", 503: "refused", 504: "expired"}


def signature(**options):
    inputs, outputs = {"x": TensorSpec.parse("int32[n]")}, {"id": TensorSpec.parse("int64")}
    return Signature("m", inputs, outputs, {"mode": ParameterSpec("mode", int, default=0)}, **options)


def values_in(requests):
    """The `value` that each request was sent with."""
    return [int(request.inputs["x"][0, 0]) for request in requests]


def _drawn(request):
    return {key: value() if callable(value) else value for key, value in request.items()}


class VirtualClock:
    def __init__(self):
        self.time = 1.0
        self._events = []
        self._order = itertools.count()

    def now(self):
        return self.time

    def call_at(self, time, action):
        heapq.heappush(self._events, (max(time, self.time), next(self._order), action))

    def call_soon(self, action, *arguments):
        self.call_at(self.time, partial(action, *arguments))

    def alarm(self, callback, precise=False):
        return VirtualAlarm(self, callback)

    def run(self, seconds):
        end = self.time + seconds
        while self._events and self._events[0][0] <= end:
            self.time, _, action = heapq.heappop(self._events)
            action()
        self.time = end


class VirtualAlarm:
    def __init__(self, clock, callback):
        self.due_at, self._clock, self._callback = math.inf, clock, callback

    def set(self, due_at):
        self.due_at = due_at
        if due_at < math.inf:
            self._clock.call_at(due_at, self._wake)

    def clear(self):
        self.due_at = math.inf

    close = clear

    def _wake(self):
        if self._clock.time >= self.due_at:
            self.clear()
            self._callback()


@dataclass
class Call:
    tag: str
    sent_at: float
    rows: int
    outcome: str = "waiting"
    ended_at: float = math.nan
    error: Exception | None = None

    @property
    def latency_s(self):
        return self.ended_at - self.sent_at


class Simulation:
    """Change `cost_s`, `extra_s` or `failure_of` to change the model."""

    def __init__(self, fixed_ms, per_element_ms=0.0, *, model=None, **settings):
        self.cost_s = lambda size: (fixed_ms + per_element_ms * size) * MS
        self.extra_s = lambda requests: 0
        self.failure_of = lambda requests: None
        self.signature = model or signature()
        self.settings = ModelSettings(check_independence=False, **settings)
        self.random = random.Random(0)
        self.calls = []
        self.batches = []  # (start, requests)
        self.clock = VirtualClock()
        self.workers = VirtualPool(self.settings.workers, self.clock, partial(BatchWorker, self._run_batch))
        self.guard = Guard(self.signature, self.settings, self.workers, stats := Stats())
        self.dispatcher = Dispatcher(
            self.signature, self.settings, stats, self.clock, self.workers, self.guard
        )
        self.scheduler = self.dispatcher.scheduler
        self._ids = itertools.count(1)
        self._open = {}

    @property
    def now(self):
        return self.clock.time

    def after(self, delay_s, action):
        self.clock.call_at(self.now + delay_s, action)

    def run(self, seconds):
        self.clock.run(seconds)
        return self

    def send(
        self,
        tag="",
        *,
        rows=1,
        length=1,
        value=0,
        mode=0,
        timeout_ms=None,
        patience_ms=None,
        priority=0,
        then=None,
    ):
        call = Call(tag, self.now, rows)
        self.calls.append(call)
        request = replace(
            make_request(
                self.signature, {"x": np.broadcast_to(np.int32(value), (rows, length))}, {"mode": mode}
            ),
            id=next(self._ids),
            arrived_at=self.now,
            timeout_micros=timeout_ms and int(timeout_ms * 1000),
            priority=priority,
            body_id=tag,
        )
        self._open[request.id] = call, rows, then
        self.dispatcher.submit_many([request], self)
        if patience_ms:
            self.after(patience_ms * MS, partial(self._hang_up, request.id))
        return call

    def loop(self, callers, tag="", *, pause_ms=0.1, **request):
        """Callers who send again when they are answered. Replies leave 30 µs apart."""
        last_return = 0.0

        def again():
            nonlocal last_return
            last_return = max(last_return, self.now + pause_ms * MS) + 0.03 * MS
            self.after(last_return - self.now, send)

        def send():
            self.send(tag, then=again, **_drawn(request))

        for _ in range(callers):
            again()
        return self

    def arrive(self, per_second, seconds, tag="", **request):
        delay_s = 0.0
        while (delay_s := delay_s + self.random.expovariate(per_second)) < seconds:
            self.after(delay_s, lambda: self.send(tag, **_drawn(request)))
        return self

    def at_intervals(self, count, interval_ms, tag="", **request):
        for at in range(count):
            self.after(at * interval_ms * MS, lambda: self.send(tag, **_drawn(request)))
        return self

    def fail_on_negative_values(self, cause=Cause.RAISED):
        self.failure_of = lambda requests: Failure(cause, "Bad.") if min(values_in(requests)) < 0 else None
        return self

    def hang_on_negative_values(self):
        self.extra_s = lambda requests: 1e9 if min(values_in(requests)) < 0 else 0
        return self

    def ended(self, outcome, tag=None):
        return [call for call in self.calls if call.outcome == outcome and tag in (None, call.tag)]

    def outcomes(self, tag=None):
        return Counter(call.outcome for call in self.calls if tag in (None, call.tag))

    def mean_latency_s(self, tag=None):
        return np.mean([call.latency_s for call in self.ended("ok", tag)])

    def on_outputs(self, outputs, index, timings):
        assert outputs["id"].tolist() == [id for id, _, _ in index for _ in range(self._open[id][1])]
        for id, _, _ in index:
            self._end(id, "ok")

    def on_error(self, id, error, timing):
        self._end(id, OUTCOMES[error.status], error)

    def outputs_of(self, batch):
        """The id of each row's request."""
        ids = [id for id, start, end in batch.index for _ in range(start, end)]
        return {"id": np.array(ids + [0] * batch.filler_rows)}

    def _run_batch(self, batch):
        self.batches.append((self.now, batch.requests))
        duration_s = self.cost_s(self.scheduler.packer.size(batch.requests)) * self.random.uniform(1, 1.02)
        return duration_s + self.extra_s(batch.requests), self.failure_of(batch.requests) or self.outputs_of(
            batch
        )

    def _hang_up(self, id):
        if id in self._open:
            self.dispatcher.withdraw(id)
            self._end(id, "hung up")

    def _end(self, id, outcome, error=None):
        call, _, then = self._open.pop(id)
        call.outcome, call.ended_at, call.error = outcome, self.now, error
        if then:
            then()
