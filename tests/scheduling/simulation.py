"""Drives the real Scheduler on a virtual clock, as the engine does, with a model that only takes time."""

import heapq
import itertools
import math
import random
from dataclasses import dataclass

import numpy as np

from unbatch.models.parameters import ParameterSpec
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.models.validation import make_request
from unbatch.scheduling.scheduler import Scheduler

MS = 1e-3


def signature(**options):
    specs = {"x": TensorSpec.parse("int8[n]")}
    return Signature("m", specs, specs, {"mode": ParameterSpec("mode", int, default=0)}, **options)


@dataclass
class Call:
    tag: str
    sent_at: float
    outcome: str = "waiting"
    ended_at: float = math.nan

    @property
    def latency_s(self):
        return self.ended_at - self.sent_at


class Simulation:
    def __init__(self, fixed_ms, per_element_ms=0.0, *, model=None, **settings):
        self.cost_s = lambda size: (fixed_ms + per_element_ms * size) * MS
        self.signature = model or signature()
        self.settings = ModelSettings(**settings)
        self.scheduler = Scheduler(self.signature, self.settings)
        self.random = random.Random(0)
        self.now = 1.0
        self.calls = []
        self.batches = []  # (start, requests)
        self._events = []
        self._counter = itertools.count(1)
        self._open = {}
        self._running = {}

    def after(self, delay_s, action):
        heapq.heappush(self._events, (self.now + delay_s, next(self._counter), action))

    def run(self, seconds):
        end = self.now + seconds
        while self._events and self._events[0][0] <= end:
            self.now, _, action = heapq.heappop(self._events)
            action()
        self.now = end
        return self

    def send(
        self, tag="", *, rows=1, length=1, mode=0, timeout_ms=None, patience_ms=None, priority=0, then=None
    ):
        call = Call(tag, self.now)
        self.calls.append(call)
        request = make_request(self.signature, {"x": np.zeros((rows, length), np.int8)}, {"mode": mode})
        request.id, request.label, request.priority = next(self._counter), tag, priority
        request.arrived_at, request.deadline = self.now, self.now + (timeout_ms or 60_000) * MS
        request.timeout_micros = timeout_ms and int(timeout_ms * 1000)
        self._open[request.id] = [call, rows, then]
        if (
            timeout_ms
            and not self._idle
            and self.scheduler.earliest_finish(request, self._free_at()) > request.deadline
        ):
            self._end(request, "refused")
            return call
        self.scheduler.add(request)
        self.after(request.deadline - self.now, lambda: self._end(request, "expired"))
        if patience_ms:
            self.after(patience_ms * MS, lambda: self._end(request, "hung up"))
        self.after(0, self._dispatch)
        return call

    def loop(self, callers, tag="", **request):
        """Callers who send again as soon as they are answered. Replies leave 30 µs apart."""
        last_return = 0.0

        def again():
            nonlocal last_return
            last_return = max(last_return, self.now + 0.1 * MS) + 0.03 * MS
            self.after(last_return - self.now, send)

        def send():
            self.send(
                tag,
                then=again,
                **{key: value() if callable(value) else value for key, value in request.items()},
            )

        for _ in range(callers):
            again()
        return self

    def arrive(self, per_second, seconds, tag="", **request):
        delay_s = 0.0
        while (delay_s := delay_s + self.random.expovariate(per_second)) < seconds:
            self.after(delay_s, lambda: self.send(tag, **request))
        return self

    def ended(self, outcome, tag=None):
        return [call for call in self.calls if call.outcome == outcome and tag in (None, call.tag)]

    def mean_latency_s(self, tag=None):
        return np.mean([call.latency_s for call in self.ended("ok", tag)])

    @property
    def _idle(self):
        return self.settings.workers - len(self._running)

    def _free_at(self):
        ends = (start + self.scheduler.cost.at_best_s(size) for start, size in self._running.values())
        return max(self.now, min(ends))

    def _dispatch(self):
        scheduler = self.scheduler
        while self._idle and scheduler.queue.rows:
            due_at = scheduler.due_at(self.now, self._idle)
            if due_at > self.now:
                heapq.heappush(self._events, (due_at, next(self._counter), self._dispatch))
                return
            self._launch(scheduler.take_batch(self.now, self._idle))
        if scheduler.queue.rows:
            for request in scheduler.take_hopeless(self._free_at()):
                self._end(request, "refused")

    def _launch(self, batch):
        self.batches.append((self.now, batch))
        size, number = self.scheduler.packer.size(batch), len(self.batches)
        duration_s = self.cost_s(size) * self.random.uniform(1, 1.02)
        self._running[number] = self.now, size

        def finish():
            del self._running[number]
            self.scheduler.on_batch_done(batch, size, duration_s, self.now)
            for request in batch:
                if entry := self._open.get(request.id):
                    entry[1] -= request.rows
                    if not entry[1]:
                        self._end(request, "ok")
            self._dispatch()

        self.after(duration_s, finish)

    def _end(self, request, outcome):
        if entry := self._open.pop(request.id, None):
            call, _, then = entry
            call.outcome, call.ended_at = outcome, self.now
            self.scheduler.queue.remove(request)
            if outcome == "hung up":
                self.scheduler.on_hang_up(request, self.now)
            if then:
                then()
