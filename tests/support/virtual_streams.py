"""Runs the real stream loop and the real worker's side on a virtual clock, with no process."""

import math
import pickle
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from msgspec.structs import replace

import unbatch
from tests.support.simulation import VirtualClock
from tests.support.virtual_workers import VirtualPool, VirtualWorker
from unbatch.backends import open_backend
from unbatch.checking.guard import Guard
from unbatch.core.rendezvous import new_id
from unbatch.engine.stats import Stats
from unbatch.engine.streams.loop import StreamLoop
from unbatch.models.definition import definition_of
from unbatch.models.settings import ModelSettings
from unbatch.models.validation import make_request
from unbatch.workers.failures import describe_failure
from unbatch.workers.messages import Cause, Failure
from unbatch.workers.outputs import OutputReader
from unbatch.workers.per_row import RowRunner
from unbatch.workers.streams import ClassStepper, Streams
from unbatch.workers.user_code import UserCode

STEP_S = 0.01


class Crash(BaseException):
    pass


class Hang(BaseException):
    pass


FAULTS = {"raise": ValueError, "memory": MemoryError, "crash": Crash, "hang": Hang}


@unbatch.model(inputs={"n": "int64"}, outputs={"tick": "int64"})
class Countdown:
    """It changes its states in place, and fails only after it has done so."""

    def __init__(self, steps):
        self.steps = steps

    def start(self, n, *, fault: str = "", at: int = 0):
        if fault == "start":
            raise unbatch.InvalidArgument("No such start.")
        return {"n": int(n), "fault": fault, "at": at}

    def step(self, states):
        ticks = [state["n"] for state in states]
        self.steps.append(ticks)
        for state in states:
            state["n"] -= 1
        for state, tick in zip(states, ticks, strict=True):
            if state["at"] == tick and (state["fault"] != "memory" or len(states) > 2):
                raise FAULTS[state["fault"]]("a secret")
        return np.array(ticks), [state if state["n"] else None for state in states]


SIGNATURE = definition_of(Countdown).signature


class StreamWorker(VirtualWorker):
    def __init__(self, steps, pool):
        super().__init__(pool)
        model, backend, code = Countdown(steps), open_backend("numpy", 0), UserCode()
        outputs = OutputReader(SIGNATURE.chunk, backend, {})
        rows = RowRunner(model, SIGNATURE, backend, {}, outputs, code)
        self.streams = Streams(ClassStepper(model, outputs, code), rows, {})

    def send(self, write, nbytes, on_reply):
        command, clock, self._on_reply = pickle.loads(pickle.dumps(write(None))), self._clock, on_reply
        try:
            reply = self.streams.carry_out(command)
        except Hang:
            return
        except Crash:
            reply = Failure(Cause.CRASHED, "It crashed.")
        except Exception as error:
            reply = describe_failure(error, None, [])
        clock.call_at(clock.time + STEP_S * bool(command.ids), partial(self._reply, reply, {}))


@dataclass
class Call:
    id: int
    sent_at: float
    then: object = None
    ticks: list = field(default_factory=list)
    first_chunk_s: float = math.inf
    outcome: object = None  # "done", or an error
    ended_s: float = math.inf

    @property
    def status(self):
        return 200 if self.outcome == "done" else self.outcome and self.outcome.status


class World:
    """A stream loop with its workers. It is the sink of every call."""

    def __init__(self, **settings):
        self.clock, self.stats, self.steps, self._calls = VirtualClock(), Stats(), [], {}
        settings = ModelSettings(check_independence=False, **settings)
        self.workers = VirtualPool(settings.workers, self.clock, partial(StreamWorker, self.steps))
        self.guard = Guard(SIGNATURE, settings, self.workers, self.stats)
        self.loop = StreamLoop(SIGNATURE, settings, self.stats, self.clock, self.workers, self.guard)
        self.run = self.clock.run

    def call(self, n, *, whole=False, timeout_s=None, priority=0, then=None, **parameters):
        request = replace(
            make_request(SIGNATURE, {"n": n}, parameters),
            id=new_id(),
            arrived_at=self.clock.time,
            timeout_micros=timeout_s and round(timeout_s * 1e6),
            priority=priority,
        )
        call = self._calls[request.id] = Call(request.id, self.clock.time, then)
        self.loop.submit_many([request], self, is_streamed=not whole)
        return call

    @property
    def held_states(self):
        return sum(
            len(worker.streams._states) + len(worker.streams.unstarted) for worker in self.workers.ready
        )

    def on_chunks(self, chunks, index, ends):
        for id, row, _ in index:
            call = self._calls[id]
            call.ticks.append(int(chunks["tick"][row]))
            call.first_chunk_s = min(call.first_chunk_s, self.clock.time - call.sent_at)
        for id in ends:
            self._end(id, "done")

    def on_outputs(self, outputs, index, timings):
        ((id, _, rows),) = index
        self._calls[id].ticks = [row.tolist() for row in outputs["tick"].rows()] if rows else []
        self._end(id, "done")

    def on_error(self, id, error, timing):
        self._end(id, error)

    def _end(self, id, outcome):
        call = self._calls.pop(id)
        call.outcome, call.ended_s = outcome, self.clock.time - call.sent_at
        if call.then:
            self.clock.call_at(self.clock.time + 0.001, call.then)
