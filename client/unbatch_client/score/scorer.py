"""Sends a file's blocks to the server, several at a time, and gives their outputs in order."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import numpy as np

from unbatch_client.async_client import AsyncClient
from unbatch_client.deadline import Deadline
from unbatch_client.errors import InvalidArgument, UnbatchError
from unbatch_client.files.reader import Block, InputFile
from unbatch_client.mapping import ASK_AGAIN_AFTER_S
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Answers, Pack, rows_per_pack
from unbatch_client.score.values import Columns, output_columns
from unbatch_client.wire.codec import Parameter
from unbatch_client.wire.datatypes import Array

MAX_BLOCK_ROWS = 4096
# A slow model gets smaller blocks, so that the progress bar moves and no request nears its deadline.
TARGET_BLOCK_S = 2.0


class Scorer(AsyncClient):
    """Like `map`, but whole columns go from the file to the output, with no object made for each row."""

    def __init__(
        self, url: str, name: str, model: ModelMetadata, parameters: Mapping[str, Parameter], **options: Any
    ) -> None:
        super().__init__(url, **options)
        self._name, self._model, self._parameters = name, model, parameters
        self._block_rows = 1
        self._may_share_requests = not model.is_unbatch
        self._next_question_at = 0.0

    async def check_parameters(self) -> None:
        """A bad parameter would fail every row. Unbatch checks a request of no rows, and runs nothing."""
        if not (self._model.is_unbatch and self._model.is_batched):
            return
        no_rows = {
            name: np.empty([0, *(dim if isinstance(dim, int) else 1 for dim in dims)], datatype.dtype)
            for name, (datatype, dims, _) in self._model.row_specs.items()
        }
        try:
            await self.infer(self._name, self._pack(no_rows, 0, 0).inputs, parameters=self._parameters)
        except InvalidArgument as refusal:
            if "parameter" in str(refusal).lower():  # and not, say, that this model needs a row
                raise

    async def score(self, file: InputFile, max_blocks: int) -> AsyncGenerator[tuple[Block, Columns], None]:
        """A row that fails is added to its block's errors. Any other error ends the stream."""
        window: deque[asyncio.Task[tuple[Block, Columns]]] = deque()
        try:
            while block := file.read(self._block_rows):
                window.append(asyncio.create_task(self._score_block(block, await self._rows_per_request())))
                await asyncio.sleep(0)  # so that the server works on it while the next is read
                while window and (len(window) >= max_blocks or window[0].done()):
                    yield await window.popleft()
            while window:
                yield await window.popleft()
        finally:
            for task in window:
                task.cancel()
            await asyncio.gather(*window, return_exceptions=True)

    async def _rows_per_request(self) -> int:
        """Rows share a request only while the server says that the model keeps them apart."""
        if self._model.is_unbatch and time.monotonic() >= self._next_question_at:
            question = self._calls.keeps_rows_apart(self._name, Deadline.for_metadata(None))
            self._may_share_requests = bool(await self._run(question))
            self._next_question_at = time.monotonic() + ASK_AGAIN_AFTER_S
        return rows_per_pack(self._model, MAX_BLOCK_ROWS if self._may_share_requests else 1)

    async def _score_block(self, block: Block, step: int) -> tuple[Block, Columns]:
        started_at, row_count = time.monotonic(), len(block.places)
        requests = [
            (positions, self._pack(arrays, start, min(start + step, len(positions))))
            for positions, arrays in block.groups
            for start in range(0, len(positions), step)
        ]
        try:
            async with asyncio.TaskGroup() as tasks:
                answers = [tasks.create_task(self._send(pack)) for _, pack in requests]
        except* UnbatchError as errors:
            raise errors.exceptions[0] from None
        rows_in_time = row_count * TARGET_BLOCK_S / (time.monotonic() - started_at)
        self._block_rows = max(1, int(min(rows_in_time, 2 * row_count, MAX_BLOCK_ROWS)))

        columns: dict[str, Array] = {}
        for (positions, _), answer in zip(requests, answers, strict=True):
            for part, result in answer.result():
                rows = positions[part.first_row : part.first_row + part.row_count]
                if result.error:
                    block.errors[rows[0]] = str(result.error)
                    continue
                for name, values in output_columns(part, result).items():
                    if name not in columns:
                        columns[name] = np.full(row_count, b"null", object)
                    columns[name][rows] = np.fromiter(values, object, len(values))
        return block, {name: column.tolist() for name, column in columns.items()}

    def _pack(self, arrays: Mapping[str, Array], start: int, stop: int) -> Pack:
        """Moves the rows from the first axis to the model's own."""
        inputs = {}
        for name, array in arrays.items():
            axis = self._model.inputs[name].batch_axis
            inputs[name] = array[start, ...] if axis is None else np.moveaxis(array[start:stop], 0, axis)
        return Pack(self._model, start, stop - start, inputs)

    async def _send(self, pack: Pack) -> Answers:
        call = self._calls.infer_pack(self._name, pack, self._parameters, None, None, keep_going=True)
        async with self._turns:
            return await self._run(call)
