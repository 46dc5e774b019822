"""A real pipeline over simulated steps, which share one virtual clock."""

import random
from functools import partial

import numpy as np
from msgspec.structs import replace

from tests.support.simulation import MS, OUTCOMES, VirtualClock
from tests.support.virtual_workers import BatchWorker, VirtualPool
from unbatch.checking.guard import Guard
from unbatch.core.rendezvous import new_id
from unbatch.engine.dispatcher import Dispatcher
from unbatch.engine.pipelines.served import ServedPipeline
from unbatch.engine.served import ServedModel
from unbatch.engine.stats import Stats
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.models.validation import make_request
from unbatch.models.wiring import wire


class VirtualStep(ServedModel):
    """Its batches take `fixed_ms` and `row_ms` for each row, and give one more than its inputs' sum."""

    def __init__(self, fixed_ms=0, row_ms=0, *, takes=None, gives=None, per_row=False, **settings):
        self.fixed_ms, self.row_ms, self.per_row = fixed_ms, row_ms, per_row
        self.takes, self.gives = takes, gives
        self.settings = ModelSettings(check_independence=False, **settings)
        self.failure_of = lambda requests: None
        self.batches = []  # (start, rows)

    @property
    def rows_run(self):
        return sum(rows for _, rows in self.batches)

    def attach(self, name, takes, clock):
        number = TensorSpec.parse("int64")
        inputs = dict.fromkeys((self.takes or takes).split(), number)
        self.signature = Signature(name, inputs, {self.gives or name: number}, per_row=self.per_row)
        self.stats, self._clock, self._successor, self.sequences = Stats(), clock, None, None
        self.workers = VirtualPool(self.settings.workers, clock, partial(BatchWorker, self._run))
        self.guard = self._guard = Guard(self.signature, self.settings, self.workers, self.stats)
        self._dispatcher = Dispatcher(
            self.signature, self.settings, self.stats, clock, self.workers, self.guard
        )
        self.submit_many, self._queue = self._dispatcher.submit_many, self._dispatcher.scheduler.queue

    def _run(self, batch):
        self.batches.append((self._clock.time, batch.rows))
        values = np.concatenate([1 + sum(each.arrays(self.signature).values()) for each in batch.requests])
        outcome = self.failure_of(batch.requests) or dict.fromkeys(self.signature.outputs, values)
        return (self.fixed_ms + self.row_ms * batch.rows) * MS, outcome


class VirtualPipeline:
    """Steps are named a, b, c and so on. Unless told otherwise, each takes what the one before gives."""

    def __init__(self, *steps, clock=None, **settings):
        self.clock, self.calls, self._open = clock or VirtualClock(), [], {}
        self.random = random.Random(0)
        takes = "x"
        for name, step in zip("abcdefg", steps, strict=False):
            if not hasattr(step, "signature"):
                step.attach(name, takes, self.clock)
            (takes,) = step.signature.outputs
        signature = wire("p", [step.signature for step in steps], None)
        models = {step.signature.name: step for step in steps}
        self.door = ServedPipeline("", signature, ModelSettings(**settings), Stats(), models, self.clock)

    def run(self, seconds):
        self.clock.run(seconds)
        return self

    def send(self, *, rows=1, timeout_ms=None, patience_ms=None, priority=0, then=None, door=None):
        """The call's `x` is what it sent, and its `answer` what it got."""
        door, call = door or self.door, _Call(self.clock.time, len(self.calls) * 1000 + np.arange(rows))
        self.calls.append(call)
        request = replace(
            make_request(door.signature, dict.fromkeys(door.signature.inputs, call.x)),
            id=new_id(),
            arrived_at=self.clock.time,
            timeout_micros=timeout_ms and int(timeout_ms * 1000),
            priority=priority,
        )
        self._open[request.id] = call, then
        door.submit_many([request], self)
        if patience_ms:
            self.clock.call_at(self.clock.time + patience_ms * MS, partial(self._hang_up, door, request.id))
        return call

    def loop(self, callers, **request):
        """Callers who send again as soon as they are answered."""

        def again():
            self.clock.call_at(self.clock.time + 0.1 * MS, partial(self.send, then=again, **request))

        for _ in range(callers):
            again()
        return self

    def arrive(self, per_second, seconds, **request):
        delay_s = 0.0
        while (delay_s := delay_s + self.random.expovariate(per_second)) < seconds:
            self.clock.call_at(self.clock.time + delay_s, partial(self.send, **request))
        return self

    def ended(self, outcome):
        return [call for call in self.calls if call.outcome == outcome]

    def answers_per_s(self, last_s):
        return sum(call.ended_at > self.clock.time - last_s for call in self.ended("ok")) / last_s

    def on_outputs(self, outputs, index, timings):
        (column,) = outputs.values()
        for (id, start, end), timing in zip(index, timings, strict=True):
            self._open[id][0].answer, self._open[id][0].timing = column[start:end], timing
            self._end(id, "ok")

    def on_error(self, id, error, timing):
        self._open[id][0].error, self._open[id][0].timing = error, timing
        self._end(id, OUTCOMES[error.status])

    def _hang_up(self, door, id):
        if id in self._open:
            door.withdraw(id)
            self._end(id, "hung up")

    def _end(self, id, outcome):
        call, then = self._open.pop(id)
        call.outcome, call.ended_at = outcome, self.clock.time
        if then:
            then()


class _Call:
    outcome = "waiting"

    def __init__(self, sent_at, x):
        self.sent_at, self.x = sent_at, x

    @property
    def latency_ms(self):
        return (self.ended_at - self.sent_at) / MS
