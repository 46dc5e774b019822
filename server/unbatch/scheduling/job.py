"""The engine's record of a request. Times are seconds on the monotonic clock."""

from collections.abc import Hashable, Sequence
from typing import Any

import msgspec

from unbatch.models.request import Layout, Request
from unbatch.models.signature import Signature


class Job(msgspec.Struct, gc=False, eq=False):
    """A whole request, or a piece of one that doesn't fit in a batch."""

    request: Request
    id: int  # the request's
    layout: Layout  # the request's, but a suspect's has a key of its own
    deadline: float
    sink: Any  # who is told how it ends

    flow: Hashable = None  # the name of the flow that it waits in
    crashes: int = 0  # workers that died while it ran
    leads_out_of_rank: bool = False  # its running batch went ahead of a more urgent priority
    is_suspect: bool = False  # an identical request failed a short time ago, so this one runs alone

    # Of a piece.
    whole: "Job | None" = None
    first_row: int = 0

    # Of a whole request.
    started_at: float = 0.0  # when the model first saw any of it
    batch_size: int = 0  # of its largest batch
    runs_whole: bool = False  # it was started afresh, and any of its pieces that remain are void

    def piece(self, signature: Signature, start: int, end: int) -> "Job":
        request = self.request.piece(signature, start, end)
        return msgspec.structs.replace(
            self,
            request=request,
            layout=msgspec.structs.replace(request.layout, key=self.layout.key),
            whole=self.whole or self,
            first_row=self.first_row + start,
        )


def jobs_for(requests: Sequence[Request], sink: Any, default_micros: int) -> list[Job]:
    jobs = []
    for request in requests:
        # This is request.deadline, spelt out to save a call for every request.
        micros = default_micros if request.timeout_micros is None else request.timeout_micros
        jobs.append(Job(request, request.id, request.layout, request.arrived_at + micros / 1e6, sink))
    return jobs
