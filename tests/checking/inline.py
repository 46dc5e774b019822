"""Runs a model function in the test's own process, behind a worker's interface."""

import asyncio
import contextlib
from types import SimpleNamespace

import numpy as np

import unbatch
from unbatch.models.definition import definition_of
from unbatch.workers.messages import LENGTHS, Cause, Failure, Ran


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

        command = write(SimpleNamespace(allocate=allocate))
        self.batches.append(SimpleNamespace(rows=command.rows, lengths=tensors.pop(LENGTHS, None)))
        ((name, spec),) = self._signature.outputs.items()
        try:
            with np.errstate(all="ignore"):
                output = np.array(self._function(**tensors, **command.plain_arguments), spec.datatype.dtype)
        except Exception as error:
            return Failure(
                Cause.OUT_OF_MEMORY if type(error) is MemoryError else Cause.RAISED, str(error)
            ), {}
        return Ran(outputs={name: output}, finished_at=0), {}
