"""The commands that a worker carries out. This is the only place where a user's model runs."""

import sys
import time
from types import CoroutineType
from typing import Any

from msgspec.structs import replace

from unbatch.backends import Backend, open_backend
from unbatch.models.definition import Definition
from unbatch.models.json_types import JsonType
from unbatch.models.targets import load_target
from unbatch.workers.bundles import run_bundle
from unbatch.workers.channel import Channel, Place
from unbatch.workers.failures import describe_failure
from unbatch.workers.files import recorder
from unbatch.workers.generators import GeneratorStepper
from unbatch.workers.json_values import JsonColumn, read_json_batch
from unbatch.workers.long_text import pack_long_texts
from unbatch.workers.messages import (
    FAILED_ROWS,
    LENGTHS,
    Call,
    Command,
    Describe,
    Description,
    Failure,
    Load,
    Ran,
    Run,
    Step,
    Stepped,
)
from unbatch.workers.modules import PinnedFinder
from unbatch.workers.outputs import OutputReader
from unbatch.workers.per_row import RowRunner
from unbatch.workers.polling import Polling
from unbatch.workers.stream_trial import run_trial
from unbatch.workers.streams import ClassStepper, Streams
from unbatch.workers.user_code import UserCode
from unbatch_client.errors import UnbatchError
from unbatch_client.wire.datatypes import Array

_FRUITLESS_BATCHES_TO_PROBE = 8


class Host:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._user_code = UserCode()
        self._definitions: list[Definition] = []
        self._backend: Backend | None = None
        self._polling: Polling | None = None
        self._keeps_inputs = False
        self._command_end = 0
        self._fruitless_batches = 0  # on end, in which a per-row model passed no row

    def serve(self) -> None:
        """Answers commands until the server goes away."""
        channel, command_place = self._channel, None
        while True:
            reply_place, has_run = self._answer(command_place or self._wait())
            self.protect_inputs()
            # The claim comes first, so that the server knows of it as soon as it has the reply.
            command_place = channel.claim() if has_run else None
            channel.signal(reply_place)

    def protect_inputs(self) -> None:
        """Keeps the next batch from overwriting inputs that the model still holds, or forks with.

        Inputs are views of the shared memory. The first ones to be kept are cut loose from it, and
        from then on the model gets copies, which cost less than doing that for every batch.
        """
        if self._channel.incoming.has_views():
            self._channel.incoming.detach_views(self._command_end)
            self._keeps_inputs = True

    def _wait(self) -> Place:
        if self._polling:
            self._polling.poll()
        return self._channel.wait()

    def _answer(self, place: Place) -> tuple[Place, bool]:
        """Writes the reply, and says if a batch has run. After this, only the model can hold the inputs."""
        channel, command = self._channel, None
        _, self._command_end, _, channel.slot = place
        try:
            command, tensors = channel.read(place)
            if self._keeps_inputs:
                tensors = {name: view.copy() for name, view in tensors.items()}
            reply = self._carry_out(command, tensors)
            return channel.write(reply), type(reply) is Ran
        except Exception as error:
            channel.discard()
            callers_values = list(command.plain_arguments.values()) if type(command) is Run else []
            return channel.write(describe_failure(error, self._backend, callers_values)), False

    def _carry_out(self, command: Command, tensors: dict[str, Array]) -> Any:
        match command:
            case Run():
                return self._run(command, tensors)
            case Step():
                return self._step(command)
            case Call():
                return self._call(command)
            case Describe():
                return self._describe(command)
            case Load():
                return self._load(command)

    def _describe(self, command: Describe) -> list[Description]:
        sys.path[:] = command.import_path
        self._target = command.target
        recorder.start()
        if command.pinned_modules:
            sys.meta_path.insert(0, PinnedFinder(command.pinned_modules))
        self._definitions = self._user_code.call(
            load_target, command.target, command.source, command.onnx_provider
        )
        return [Description.of(definition) for definition in self._definitions]

    def _load(self, command: Load) -> None:
        self._polling = Polling(self._channel.has_signal) if command.has_own_core else None
        self._definition = self._definitions[command.position]
        self._backend = open_backend(command.backend, command.worker_index)
        signature = self._definition.signature
        call = self._user_code.call_in_loop if signature.is_async else self._user_code.call
        self._model = call(self._definition.instantiate, command.init, self._backend.xp, command.worker_index)
        recorder.end_loading([self._target, *command.init.values()])
        self._json_inputs = {name: JsonType(spec) for name, spec in self._definition.json_inputs.items()}
        json_outputs = {name: JsonType(spec) for name, spec in self._definition.json_outputs.items()}
        self._outputs = OutputReader(
            signature.chunk if signature.streams else signature, self._backend, json_outputs
        )
        self._rows = RowRunner(
            self._model, signature, self._backend, self._json_inputs, self._outputs, self._user_code
        )
        if signature.streams:
            parts = self._model, self._outputs, self._user_code
            stepper = (
                GeneratorStepper(*parts, signature, self._rows.describe)
                if signature.per_row
                else ClassStepper(*parts)
            )
            self._streams = Streams(stepper, self._rows, self._json_inputs)

    def _step(self, command: Step) -> Stepped | Failure:
        stepped = self._streams.carry_out(command)
        if command.ids and self._is_time_for_a_probe(is_fruitless=len(stepped.failures) == len(command.ids)):
            return Failure.of_rows(stepped.failures)
        return stepped

    def _run(self, command: Run, tensors: dict[str, Array]) -> Ran | Failure:
        signature, lengths = self._definition.signature, tensors.pop(LENGTHS, None)
        others: dict[str, Any] = {}
        rows_left = 0
        if signature.streams:
            rows = self._rows.examples(command, tensors, self._rows.row_sizes(command, lengths))
            if isinstance(outputs := run_trial(signature, self._streams, list(rows)), Failure):
                return outputs
        elif signature.per_row:
            outputs, failures = self._rows.run(command, tensors, lengths)
            if self._is_time_for_a_probe(is_fruitless=len(failures) == command.rows):
                return Failure.of_rows(failures)
            if failures:
                others[FAILED_ROWS] = failures
        else:
            values = self._json_inputs and read_json_batch(self._json_inputs, command.plain_arguments)
            if isinstance(values, Failure):
                return values
            if values:
                command = replace(command, plain_arguments=command.plain_arguments | values)
            if command.batch_rows:
                outputs, rows_left = run_bundle(signature, command, tensors, lengths, self._run_batch)
            else:
                outputs = self._run_batch(
                    tensors, command.plain_arguments, command.rows, command.sizes, lengths
                )

        for name, value in outputs.items():
            datatype = signature.outputs[name].datatype
            if isinstance(value, list) or datatype.is_string:
                others[name] = JsonColumn(value) if datatype.is_json else value
                if datatype.name == "str":
                    for array in value if isinstance(value, list) else [value]:
                        pack_long_texts(array)
            else:
                self._channel.allocate(name, datatype, value.shape)[...] = value
        return Ran(others, time.monotonic(), rows_left)

    def _is_time_for_a_probe(self, *, is_fruitless: bool) -> bool:
        """A broken worker fails every row. The server looks into that only when a batch fails as a whole."""
        self._fruitless_batches = self._fruitless_batches + 1 if is_fruitless else 0
        return self._fruitless_batches >= _FRUITLESS_BATCHES_TO_PROBE

    def _run_batch(
        self,
        tensors: dict[str, Array],
        plain_arguments: dict[str, Any],
        rows: int,
        sizes: dict[str, int],
        lengths: Array | None,
    ) -> dict[str, Any]:
        assert self._backend
        arguments = plain_arguments.copy()
        for name, array in tensors.items():
            arguments[name] = self._backend.to_device(array)
        if lengths is not None and self._definition.wants_lengths:
            arguments["lengths"] = self._backend.to_device(lengths.copy())
        returned = self._user_code.call(self._model, **arguments)
        if type(returned) is CoroutineType:
            returned = self._user_code.wait_for(returned)
        return self._outputs.read(returned, rows, sizes, lengths)

    def _call(self, command: Call) -> Any:
        try:
            return command.function(*command.arguments)
        except UnbatchError as error:
            return error
