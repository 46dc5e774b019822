"""Runs a model function in the test's own process, behind a worker's interface."""

import asyncio
import contextlib
from types import SimpleNamespace

import numpy as np

import unbatch
from unbatch.models.definition import definition_of
from unbatch.workers.messages import LENGTHS, Cause, Failure, Ran
from unbatch_client.wire.json_rows import json_rows


def signature_of(function=lambda **_: None, **options):
    return definition_of(unbatch.model(name="model", **options)(function)).signature


class InlineWorker:
    """It is also a pool of one."""

    def __init__(self, signature, function):
        self.is_alive = True
        self.batches_run = 0
        self.batches = []  # the arguments of each call
        self._signature = signature
        self._function = function

    @contextlib.asynccontextmanager
    async def borrow(self):
        await asyncio.sleep(0)
        yield self

    async def exchange(self, write, _nbytes):
        return self.run(write)

    def run(self, write):
        tensors = {}

        def allocate(name, datatype, shape):
            return tensors.setdefault(name, np.empty(shape, datatype.dtype))

        def put(name, datatype, shape, raw):
            tensors[name] = np.frombuffer(raw, datatype.dtype).reshape(shape).copy()

        command = write(SimpleNamespace(allocate=allocate, put=put))
        self.batches.append(SimpleNamespace(rows=command.rows, lengths=tensors.pop(LENGTHS, None)))
        specs = self._signature.outputs
        try:
            with np.errstate(all="ignore"):
                result = self._function(**tensors, **command.plain_arguments)
                results = result if isinstance(result, dict) else dict.fromkeys(specs, result)
                outputs = {name: self._as_output(name, results[name]) for name in specs}
        except Exception as error:
            return Failure(
                Cause.OUT_OF_MEMORY if type(error) is MemoryError else Cause.RAISED, str(error)
            ), {}
        return Ran(outputs=outputs, finished_at=0), {}

    def _as_output(self, name, values):
        datatype = self._signature.outputs[name].datatype
        if name in self._signature.varying_outputs:
            return [np.array(row, datatype.dtype) for row in values]
        return json_rows(values) if datatype.is_json else np.array(values, datatype.dtype)
