"""The commands that a worker carries out. This is the only place where a user's model runs."""

import math
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from unbatch.backends import Backend, BackendUnavailable, open_backend
from unbatch.models.definition import Definition
from unbatch.models.errors import LoadError
from unbatch.models.targets import load_target
from unbatch.workers.channel import Channel
from unbatch.workers.long_text import pack_long_texts
from unbatch.workers.messages import (
    LENGTHS,
    Call,
    Cause,
    Command,
    Describe,
    Description,
    Failure,
    Load,
    Ran,
    Run,
)
from unbatch.workers.outputs import BadOutput, OutputReader
from unbatch_client.errors import InvalidArgument, UnbatchError
from unbatch_client.wire.datatypes import Array

_OWN_CODE = str(Path(__file__).parent.parent)
_MAX_MESSAGE_CHARS = 1000
# Waking from sleep takes longer than a small batch, so while batches come this close the worker stays up.
_POLL_S = 0.0005
# PyTorch, CuPy, ONNX Runtime, TensorFlow and JAX each say it in their own way.
_OUT_OF_MEMORY = ("outofmemory", "out of memory", "allocate memory", "bad_alloc", "resource_exhausted")


class Host:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._definitions: list[Definition] = []
        self._backend: Backend | None = None
        self._tensors: dict[str, Array] = {}
        self._has_own_core = False

    def serve(self) -> None:
        """Answers commands until the server goes away."""
        last_idle_s = math.inf
        while True:
            idle_since = time.monotonic()
            if self._has_own_core and last_idle_s < _POLL_S:
                self._channel.poll(until=idle_since + _POLL_S)
            place = self._channel.wait()
            last_idle_s = time.monotonic() - idle_since
            try:
                command, self._tensors = self._channel.read(*place)
                self._channel.send(self._carry_out(command))
            except Exception as error:
                self._channel.discard()
                self._channel.send(self._failure(error))

    def _carry_out(self, command: Command) -> Any:
        match command:
            case Run():
                return self._run(command)
            case Call():
                return self._call(command)
            case Describe():
                return self._describe(command)
            case Load():
                return self._load(command)

    def _describe(self, command: Describe) -> list[Description]:
        sys.path[:] = command.import_path
        self._definitions = load_target(command.target, command.source)
        return [Description(model.signature, model.settings, model.init_names) for model in self._definitions]

    def _load(self, command: Load) -> None:
        self._has_own_core = command.has_own_core
        self._definition = self._definitions[command.position]
        self._backend = open_backend(command.backend, command.worker_index)
        self._model = self._definition.instantiate(command.init, self._backend.xp, command.worker_index)
        self._outputs = OutputReader(self._definition.signature, self._backend)

    def _run(self, command: Run) -> Ran:
        assert self._backend
        lengths = self._tensors.pop(LENGTHS, None)
        arguments = {name: self._backend.to_device(array) for name, array in self._tensors.items()}
        if lengths is not None and self._definition.wants_lengths:
            arguments["lengths"] = self._backend.to_device(lengths.copy())
        returned = self._model(**arguments, **command.plain_arguments)
        outputs = self._outputs.read(returned, command.rows, command.sizes, lengths)

        others = {}
        for name, value in outputs.items():
            datatype = self._definition.signature.outputs[name].datatype
            if isinstance(value, list) or datatype.is_string:
                others[name] = value
                if datatype.name == "str":
                    for array in value if isinstance(value, list) else [value]:
                        pack_long_texts(array)
            else:
                self._channel.allocate(name, datatype, value.shape)[...] = value
        return Ran(others, time.monotonic())

    def _call(self, command: Call) -> Any:
        try:
            return command.function(*command.arguments)
        except UnbatchError as error:
            return error

    def _failure(self, error: Exception) -> Failure:
        is_ours = isinstance(error, LoadError | BackendUnavailable | BadOutput | InvalidArgument)
        message = str(error) if is_ours else f"{type(error).__name__}: {error}"
        report = traceback.TracebackException.from_exception(error)
        while report.stack and report.stack[0].filename.startswith(_OWN_CODE):
            del report.stack[0]
        traceback.clear_frames(error.__traceback__)  # they hold the arrays that recover() should free

        if self._backend and not self._backend.recover():
            cause = Cause.CRASHED
        elif isinstance(error, InvalidArgument):
            cause = Cause.INVALID_ARGUMENT
        elif isinstance(error, MemoryError) or any(sign in message.lower() for sign in _OUT_OF_MEMORY):
            cause = Cause.OUT_OF_MEMORY
        else:
            cause = Cause.RAISED
        printable = message[:_MAX_MESSAGE_CHARS].encode(errors="backslashreplace").decode()
        return Failure(cause, printable, "" if is_ours else "".join(report.format()))
