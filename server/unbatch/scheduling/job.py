"""The engine's record of a request. Times are seconds on the monotonic clock."""

from typing import Any

import msgspec

from unbatch.models.request import Layout, Request
from unbatch.models.signature import Signature


class Job(msgspec.Struct, gc=False, eq=False):
    """A whole request, or a piece of one that is too large for a batch."""

    request: Request
    id: int  # the request's
    layout: Layout  # the request's
    deadline: float
    sink: Any  # who is told how it ends

    flow: tuple[int, int] = (0, 0)  # its place in the queue
    crashes: int = 0  # workers that died while it ran

    # Of a piece.
    whole: "Job | None" = None
    first_row: int = 0
    queued_at: float = 0.0

    # Of a whole request.
    started_at: float = 0.0  # when the model first saw any of it
    batch_size: int = 0  # of its largest batch
    runs_whole: bool = False  # it was started afresh, and any of its pieces that remain are void

    def piece(self, signature: Signature, start: int, end: int) -> "Job":
        request = self.request.piece(signature, start, end)
        return msgspec.structs.replace(
            self,
            request=request,
            layout=request.layout,
            whole=self.whole or self,
            first_row=self.first_row + start,
        )
