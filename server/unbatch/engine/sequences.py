"""Keeps a model's state between the requests of each sequence: a door around the model's door.

A sequence has one request in the model at a time, with the state among its inputs. The rest wait here,
in order. The state changes only as a request's answer is handed over, so one that fails, is withdrawn
or is run again leaves no trace.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from unbatch.batching.unbatch import Answer, select
from unbatch.core.futures import DEADLINE_PASSED
from unbatch.core.rendezvous import Rendezvous
from unbatch.core.rows import BatchIndex
from unbatch.core.timing import Clock
from unbatch.engine.admission import refusal_to_queue
from unbatch.engine.dispatcher import Dispatcher
from unbatch.engine.door import Sink, Timing
from unbatch.engine.stats import Stats
from unbatch.models.errors import LoadError
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch_client.errors import DeadlineExceeded, InvalidArgument, Unavailable, UnbatchError, brief

_SWEEPS_PER_IDLE_LIMIT = 10
_LEAST_SWEEP_S = 0.001


class _Sequence(msgspec.Struct, eq=False):
    """One open sequence. The dicts that are defaults here are not shared: msgspec copies them."""

    id: int | str
    state: dict[str, bytes] = {}  # empty until its first request is answered, and after its last
    running: int = 0  # the id of its request that is in the model
    waiting: dict[int, "_Call"] = {}  # by id, in order
    used_at: float = 0.0
    latest_start: int = 0  # the id of the last request that asked to start it
    state_start: int = 0  # and of the one that its state comes from


class _Call(msgspec.Struct, eq=False, gc=False):
    request: Request
    sink: Sink
    sequence: _Sequence
    start: int  # the id of the request that starts its run of the sequence, perhaps itself
    ends: bool
    deadline: float = 0.0  # only if it has to wait here


class Sequences:
    """Adds the state to each request, and as its Sink takes the new state from the answer."""

    def __init__(
        self, model: Dispatcher, signature: Signature, settings: ModelSettings, stats: Stats, clock: Clock
    ) -> None:
        """`signature` is the one that workers see."""
        self.open: dict[int | str, _Sequence] = {}
        self._model = model
        self._signature = signature
        self._settings = settings
        self._stats = stats
        self._clock = clock
        self._initial = {
            name: np.broadcast_to(signature.defaults[name], signature.inputs[name].row_shape({})).tobytes()
            for name in signature.state
        }
        self._state_bytes = sum(map(len, self._initial.values()))
        if self._state_bytes > settings.max_state_bytes:
            raise LoadError(
                f"Model {signature.address!r} has {self._state_bytes} bytes of state for each sequence, "
                f"but max_state_bytes is {settings.max_state_bytes}."
            )
        self._running: dict[int, _Call] = {}
        self._waiting: Rendezvous[_Call] = Rendezvous(clock, self._on_expired)
        self._waiting_bytes = 0
        self._refused: dict[int, tuple[Sink, UnbatchError, Timing]] = {}
        self._due: list[_Sequence] = []  # those whose next request may go
        self._sweeper = clock.alarm(self._drop_idle)
        self._is_admitting = True
        self._drop_idle()

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting.waiters)

    def submit_many(self, requests: Sequence[Request], sink: Sink) -> None:
        going = []
        for request in requests:
            try:
                call = self._admit(request, sink)
                if call.sequence.running or call.sequence.waiting:
                    self._hold(call)
                else:
                    going.append(self._with_state(call))
            except UnbatchError as error:
                self._refuse(request, sink, error)
        self._model.submit_many(going, self)

    def withdraw(self, id: int) -> None:
        if call := self._running.pop(id, None):
            self._model.withdraw(id)
            self._finish([call])
        elif call := self._waiting.waiters.get(id):
            self._stats.hang_ups += 1
            self._release(call)
        else:
            self._refused.pop(id, None)

    def on_outputs(self, outputs: Answer, index: BatchIndex, timings: Sequence[Timing]) -> None:
        specs, hidden = self._signature.outputs, self._signature.hidden
        states = [
            (name, np.moveaxis(outputs[name], specs[name].batch_axis, 0).tobytes(), len(initial))
            for name, initial in self._initial.items()
        ]
        outputs = {name: output for name, output in outputs.items() if name not in hidden}
        running = self._running
        for sink in {running[id].sink for id, _, _ in index if id in running}:
            # Looked up afresh for each sink, as telling one may make another withdraw.
            own = [at for id, at, _ in index if id in running and running[id].sink is sink]
            calls = [running.pop(index[at][0]) for at in own]
            for name, rows, size in states:
                for call, at in zip(calls, own, strict=True):
                    call.sequence.state[name] = rows[at * size : at * size + size]
            for call in calls:
                if call.ends:
                    call.sequence.state.clear()
            self._finish(calls)
            if len(own) == len(index):
                sink.on_outputs(outputs, index, timings)
            elif own:
                selected = select(self._signature, outputs, [index[at] for at in own])
                sink.on_outputs(*selected, [timings[at] for at in own])

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None:
        if call := self._running.pop(id, None):
            self._finish([call])
            call.sink.on_error(id, error, timing)

    def stop_admitting(self) -> None:
        self._is_admitting = False

    def close(self) -> None:
        self.stop_admitting()
        while self._waiting.waiters:
            _, call = self._waiting.waiters.popitem()
            self._fail_waiting(call, Unavailable("The model stopped before this request could run."))
        self._waiting.close()
        self._sweeper.close()

    def _admit(self, request: Request, sink: Sink) -> _Call:
        if not request.step:
            raise InvalidArgument(
                f"Model {self._signature.name!r} has state, so a request needs the parameter sequence_id. "
                "Set sequence_start on a sequence's first request, and sequence_end on its last."
            )
        if request.layout.rows != 1:
            raise InvalidArgument(f"A sequence takes one row at a time, but this has {request.layout.rows}.")
        if not self._is_admitting:
            raise Unavailable("The server is shutting down.")
        id, starts, ends = request.step
        sequence = self.open.get(id) or self._begin(id, starts)
        if starts:
            sequence.latest_start = request.id
        return _Call(request, sink, sequence, sequence.latest_start, ends)

    def _begin(self, id: int | str, starts: bool) -> _Sequence:
        settings, count = self._settings, len(self.open)
        if not starts:
            raise self._not_open(id)
        if count >= settings.max_sequences or (count + 1) * self._state_bytes > settings.max_state_bytes:
            limit = "max_sequences" if count >= settings.max_sequences else "max_state_bytes"
            raise Unavailable(f"{count} sequences are open, which is all that {limit} allows.")
        sequence = self.open[id] = _Sequence(id)
        return sequence

    def _not_open(self, id: int | str) -> InvalidArgument:
        return InvalidArgument(
            f"Sequence {brief(id)} is not open. It was never started on this server, has ended, was idle for "
            f"{self._settings.max_sequence_idle_micros / 1e6:g} s and expired, or its model was reloaded. "
            "Start it again with sequence_start."
        )

    def _with_state(self, call: _Call) -> Request:
        """Gives a call its turn, and returns its request as the model takes it."""
        request, sequence = call.request, call.sequence
        if call.start != sequence.state_start:
            # If a start fails, or never gets its turn, those after it must not go on with the old state.
            sequence.state.clear()
            sequence.state_start = call.start
        if not (state := self._initial if call.start == request.id else sequence.state):
            self._finish([call])
            raise self._not_open(sequence.id)
        sequence.running, self._running[request.id] = request.id, call
        parameters = self._signature.parameters_in(request.parameters) if self._signature.parameters else {}
        layout = replace(request.layout, nbytes=request.layout.nbytes + self._state_bytes)
        return replace(request, inputs={**request.inputs, **state}, layout=layout, parameters=parameters)

    def _finish(self, calls: list[_Call]) -> None:
        now = self._clock.now()
        for call in calls:
            sequence = call.sequence
            sequence.running, sequence.used_at = 0, now
            if sequence.waiting:
                # Not at once, as a long line of requests that fail would overflow the stack.
                if not self._due:
                    self._clock.call_soon(self._advance)
                self._due.append(sequence)
            elif not sequence.state:
                del self.open[sequence.id]

    def _advance(self) -> None:
        due, self._due, going = self._due, [], []
        for sequence in due:
            if sequence.waiting and not sequence.running:
                call = next(iter(sequence.waiting.values()))
                sequence.running = call.request.id
                self._release(call)
                try:
                    going.append(self._with_state(call))
                except UnbatchError as error:
                    self._refuse(call.request, call.sink, error)
        self._model.submit_many(going, self)

    def _hold(self, call: _Call) -> None:
        request, settings = call.request, self._settings
        if error := refusal_to_queue(
            request.layout, settings, len(self._waiting.waiters), self._waiting_bytes
        ):
            raise error
        call.deadline = request.deadline(settings.timeout_micros)
        call.sequence.waiting[request.id] = call
        self._waiting.add({request.id: call})
        self._waiting_bytes += request.layout.nbytes

    def _release(self, call: _Call) -> None:
        """Takes a call out of its sequence's line."""
        sequence = call.sequence
        del sequence.waiting[call.request.id]
        self._waiting.waiters.pop(call.request.id, None)
        self._waiting_bytes -= call.request.layout.nbytes
        if not sequence.running:
            self._finish([call])

    def _on_expired(self, call: _Call) -> None:
        self._fail_waiting(call, DeadlineExceeded(DEADLINE_PASSED))

    def _fail_waiting(self, call: _Call, error: UnbatchError) -> None:
        self._release(call)
        self._refuse(call.request, call.sink, error)

    def _refuse(self, request: Request, sink: Sink, error: UnbatchError) -> None:
        """Ends a request. Its sink hears in the next turn, as it may withdraw others that we are handling."""
        self._stats.count_error(error, request.header_id)
        self._refused[request.id] = sink, error, Timing(self._clock.now() - request.arrived_at)
        self._clock.call_soon(self._tell_refused, request.id)

    def _tell_refused(self, id: int) -> None:
        if refusal := self._refused.pop(id, None):
            sink, error, timing = refusal
            sink.on_error(id, error, timing)

    def _drop_idle(self) -> None:
        now, idle_s = self._clock.now(), self._settings.max_sequence_idle_micros / 1e6
        for sequence in [each for each in self.open.values() if each.used_at <= now - idle_s]:
            if not (sequence.running or sequence.waiting):
                del self.open[sequence.id]
        self._sweeper.set(now + max(idle_s / _SWEEPS_PER_IDLE_LIMIT, _LEAST_SWEEP_S))
