"""Runs a per-row model on each row of a batch. A row that fails spoils no other."""

from collections.abc import Callable, Iterator, Mapping
from types import CoroutineType
from typing import Any

import numpy as np

from unbatch.backends import Backend
from unbatch.core.rows import trim, unstack_along
from unbatch.models.json_types import JsonType
from unbatch.models.signature import Signature
from unbatch.workers.failures import describe_failure
from unbatch.workers.json_values import read_json_row
from unbatch.workers.messages import Failure, Run
from unbatch.workers.outputs import OutputReader, sizes_of_row
from unbatch.workers.user_code import UserCode, result_of
from unbatch_client.wire.datatypes import Array


class RowRunner:
    def __init__(
        self,
        model: Callable[..., Any],
        signature: Signature,
        backend: Backend,
        json_inputs: Mapping[str, JsonType],
        outputs: OutputReader,
        user_code: UserCode,
    ) -> None:
        self._model = model
        self._signature = signature
        self._backend = backend
        self._json_inputs = json_inputs
        self._outputs = outputs
        self._user_code = user_code

    def run(
        self, command: Run, tensors: dict[str, Array], lengths: Array | None
    ) -> tuple[dict[str, Any], dict[int, Failure]]:
        """The batch's outputs, with blanks for the rows that failed, and those rows' failures."""
        sizes = self.row_sizes(command, lengths)
        answers: dict[int, dict[str, Array]] = {}
        failures: dict[int, Failure] = {}
        pending = {}
        for at, arguments in enumerate(self.examples(command, tensors, sizes)):
            try:
                if self._json_inputs:
                    arguments |= read_json_row(self._json_inputs, arguments)
                returned = self._user_code.call(self._model, **arguments)
                if type(returned) is CoroutineType:
                    pending[at] = self._read_when_done(returned, sizes[at])
                else:
                    answers[at] = self._outputs.read_one(returned, sizes[at])
            except Exception as error:
                failures[at] = self.describe(error, command.plain_arguments)
        if pending:
            for at, task in zip(pending, self._user_code.finish_all(list(pending.values())), strict=True):
                try:
                    answers[at] = result_of(task)
                except Exception as error:
                    failures[at] = self.describe(error, command.plain_arguments)

        rows = [answers.get(at, {}) for at in range(command.rows)]
        outputs = {
            name: self._outputs.join(name, [row.get(name) for row in rows], command.sizes)
            for name in self._signature.outputs
        }
        return outputs, failures

    def row_sizes(self, command: Run, lengths: Array | None) -> list[dict[str, int]]:
        return [sizes_of_row(self._signature, command.sizes, lengths, at) for at in range(command.rows)]

    def examples(
        self, command: Run, tensors: dict[str, Array], sizes: list[dict[str, int]]
    ) -> Iterator[dict[str, Any]]:
        """The arguments of each row's call."""
        columns = {
            name: self._rows_of(
                name, tensors[name] if name in tensors else command.plain_arguments[name], sizes
            )
            for name in self._signature.inputs
        }
        for at in range(command.rows):
            yield command.plain_arguments | {name: column[at] for name, column in columns.items()}

    def _rows_of(self, name: str, column: Any, sizes: list[dict[str, int]]) -> list[Any]:
        spec = self._signature.inputs[name]
        is_string = spec.datatype.is_string
        if not spec.dims and (is_string or self._backend.xp is np):
            return list(column)
        if is_string:
            padded_shape = spec.shape(
                len(sizes), {dim: max(own[dim] for own in sizes) for dim in spec.dim_names}
            )
            column = np.array(column, object).reshape(padded_shape)
        rows = unstack_along(column, spec.batch_axis)
        if spec.dim_names:
            rows = [trim(row, spec.row_shape(own)) for row, own in zip(rows, sizes, strict=True)]
        if is_string:
            return [row.tolist() for row in rows]
        return [self._backend.to_device(np.asarray(row, order="C")) for row in rows]

    async def _read_when_done(self, call: Any, sizes: dict[str, int]) -> dict[str, Array]:
        return self._outputs.read_one(await call, sizes)

    def describe(self, error: Exception, arguments: Mapping[str, Any]) -> Failure:
        """For a failure that is one row's alone."""
        failure = describe_failure(error, self._backend, list(arguments.values()))
        if failure.lost_worker:  # its device is ruined, so the other rows' answers can't be trusted either
            raise error
        return failure
