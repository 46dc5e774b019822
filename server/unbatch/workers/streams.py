"""A worker's streams. Their states never leave this process."""

import time
from collections.abc import Callable, Iterable, Mapping
from types import CoroutineType
from typing import Any, Protocol

import numpy as np

from unbatch.models.json_types import JsonType
from unbatch.workers.json_values import read_json_row
from unbatch.workers.messages import Failure, Run, Step, Stepped
from unbatch.workers.outputs import OutputReader
from unbatch.workers.per_row import RowRunner
from unbatch.workers.returned import BadOutput
from unbatch.workers.user_code import UserCode

# Running streams wait while newcomers start. So starting stops after this long, or a step's time.
_LEAST_STARTING_S = 0.05

Arguments = dict[str, Any]  # one example, and its parameters


class Stepper(Protocol):
    """One of the two ways to write a streaming model."""

    def start(self, arguments: Arguments) -> Any:
        """A new stream's state."""

    def step(self, states: dict[int, Any]) -> Stepped:
        """Takes the states by stream id, and updates them in place."""

    def close(self, state: Any) -> None:
        """The stream was dropped before its end."""


class Streams:
    def __init__(self, stepper: Stepper, rows: RowRunner, json_inputs: Mapping[str, JsonType]) -> None:
        self.unstarted: dict[int, Arguments] = {}
        self._states: dict[int, Any] = {}
        self._stepper = stepper
        self._rows = rows
        self._json_inputs = json_inputs
        self._step_s = 0.0

    def carry_out(self, command: Step) -> Stepped:
        self.drop(command.dropped)
        for each in command.newcomers:
            run = Run(1, dict(each.sizes), dict(each.parameters))
            writable = {name: np.require(array, requirements="W") for name, array in each.inputs.items()}
            (self.unstarted[each.id],) = self._rows.examples(run, writable, [run.sizes])
        return self.step(command.ids)

    def step(self, ids: list[int]) -> Stepped:
        """Runs one step of these streams. If it raises, their states are gone."""
        failures = self._start(ids) if self.unstarted else {}
        states = {id: self._states.pop(id) for id in ids if id in self._states}
        if not states:
            return Stepped(failures=failures)
        began_at = time.monotonic()
        stepped = self._stepper.step(states)
        self._step_s = time.monotonic() - began_at
        for id in (*stepped.ended, *stepped.failures):
            del states[id]
        self._states |= states
        stepped.failures |= failures
        return stepped

    def drop(self, ids: Iterable[int]) -> None:
        for id in ids:
            self.unstarted.pop(id, None)
            if id in self._states:
                self._stepper.close(self._states.pop(id))

    def _start(self, ids: list[int]) -> dict[int, Failure]:
        """Starts as many of these as there is time for. The others wait for a later step."""
        failures, enough_at = {}, time.monotonic() + max(_LEAST_STARTING_S, self._step_s)
        for id in filter(self.unstarted.__contains__, ids):
            arguments = self.unstarted.pop(id)
            try:
                self._states[id] = self._stepper.start(
                    arguments | read_json_row(self._json_inputs, arguments)
                )
            except Exception as error:
                failures[id] = self._rows.describe(error, arguments)
            if time.monotonic() > enough_at:
                break
        return failures


class ClassStepper:
    """Steps a class with `start` and `step`, which takes all the running streams in one call."""

    def __init__(self, model: Any, outputs: OutputReader, user_code: UserCode) -> None:
        self._model = model
        self._outputs = outputs
        self._user_code = user_code

    def start(self, arguments: Arguments) -> Any:
        return self._call(self._model.start, **arguments)

    def step(self, states: dict[int, Any]) -> Stepped:
        ids = list(states)
        returned = self._call(self._model.step, list(states.values()))
        if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], list | tuple)):
            raise BadOutput("step must return a pair: the outputs, and a list of the next states.")
        outputs, next_states = returned
        if len(next_states) != len(ids):
            raise BadOutput(f"step returned {len(next_states)} states, but was given {len(ids)}.")
        states.update(zip(ids, next_states, strict=True))
        ended = [id for id, state in states.items() if state is None]
        return Stepped(self._outputs.read(outputs, len(ids), {}, None), ids, ended)

    def close(self, state: Any) -> None:
        """Nothing more is needed than to let go of it."""

    def _call(self, method: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        returned = self._user_code.call(method, *arguments, **keywords)
        return self._user_code.wait_for(returned) if type(returned) is CoroutineType else returned
