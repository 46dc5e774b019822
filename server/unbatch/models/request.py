"""A validated request. Times are seconds on the monotonic clock."""

from collections.abc import Hashable
from typing import Any

import msgspec

from unbatch.models.signature import Signature
from unbatch.ops.rows import take_rows
from unbatch_client.datatypes import Array


class Request(msgspec.Struct, gc=False, eq=False):
    inputs: dict[str, Array]  # every input, each with its batch axis
    parameters: dict[str, Any]
    rows: int
    is_single: bool  # it came without a batch axis, and so does its answer
    sizes: dict[str, int]  # of the named dimensions
    key: Hashable  # requests may share a batch only if their keys are equal
    extent: tuple[int, ...]  # a row's variable sizes; a padded batch takes the greatest of each
    length: int  # the product of the extent: a row's cost in elements
    nbytes: int

    # Set by whoever submits it.
    arrived_at: float = 0.0
    timeout_micros: int | None = None
    priority: int = 0
    label: str = ""  # names it in the log

    # Set by the engine and its scheduler.
    id: int = 0
    deadline: float = 0.0
    flow: tuple[int, int] = (0, 0)
    queued_at: float = 0.0
    first_row: int = 0  # where a piece starts in its whole request
    crashes: int = 0
    started_at: float = 0.0
    finished_at: float = 0.0
    batch_size: int = 0

    def piece(self, signature: Signature, start: int, end: int) -> "Request":
        """Some of the rows, as views, under the same id."""
        return msgspec.structs.replace(
            self,
            inputs={
                name: take_rows(array, start, end, signature.inputs[name].batch_axis)
                for name, array in self.inputs.items()
            },
            rows=end - start,
            nbytes=self.nbytes * (end - start) // self.rows,
            first_row=self.first_row + start,
        )

    def timing_s(self, now: float) -> tuple[float, float]:
        """Time spent queued, and time from its first batch's start to its last batch's end."""
        if not self.started_at:
            return now - self.arrived_at, 0.0
        return self.started_at - self.arrived_at, (self.finished_at or now) - self.started_at
