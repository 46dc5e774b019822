"""The one way into the engine. Protocols know nothing of it but this.

A caller submits many requests at once, each under an id of its own, together with a sink. Unless
a request is withdrawn, the sink hears of its end exactly once, perhaps before `submit_many` returns.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import msgspec

from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch_client.errors import UnbatchError


class Timing(msgspec.Struct, frozen=True, gc=False, eq=False):
    queue_s: float = 0.0  # from arrival to its first batch
    compute_s: float = 0.0  # from there to the end of its last batch
    batch_size: int = 0  # rows in the largest of those batches


class Sink(Protocol):
    """Hears how requests end. Neither method may raise."""

    def on_outputs(self, outputs: Answer, index: BatchIndex, timings: Sequence[Timing]) -> None:
        """The whole answers of the requests in `index`, and nobody else's rows. Each has a timing.

        If outputs differ in shape from one request to the next, the index holds only one request.
        """

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None: ...


class Door(Protocol):
    signature: Signature
    settings: ModelSettings

    def submit_many(self, requests: Sequence[Request], sink: Sink) -> None: ...

    def withdraw(self, id: int) -> None:
        """The caller has left. If its request is still open, it is dropped, and the sink hears nothing."""

    def count_refusal(self, error: UnbatchError, request_id: bytes = b"") -> None:
        """For the metrics: a request was refused before it could be submitted."""


class Cohort(Protocol):
    """Requests that differ only in their values, ids and urgency, offered as one."""

    joined: Request  # their rows end to end, with the shortest timeout that any of them states
    arrivals: list[float]  # when each arrived

    def on_outputs(self, outputs: Answer, timings: Sequence[Timing]) -> None:
        """All of them have succeeded. It may not raise."""

    def disband(self, adopt: Callable[[Sequence[Request], Sink], None]) -> None:
        """Hands its requests to `adopt`, which is like `submit_many`. Only then can they be withdrawn."""


class CohortDoor(Protocol):
    """A cheaper way in than `submit_many`, when nobody would have to wait."""

    def is_free(self) -> bool:
        """Whether a cohort is worth forming now."""

    def run(self, cohort: Cohort) -> bool:
        """If this says no, nothing has happened. Otherwise one of the cohort's methods is called later."""

    def disband(self) -> None:
        """Disbands the cohort that is running, if there is one."""


class ChunkSink(Protocol):
    """Hears a stream's chunks in order, and then its end or its error, once. Neither method may raise."""

    def on_chunks(self, chunks: Answer, index: BatchIndex, ends: Mapping[int, Timing]) -> None:
        """The next chunk of each stream in `index`, as the outputs of a batch for `signature.chunk`.

        The streams in `ends` are complete. One may end without a chunk, so `index` may be empty.
        """

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None: ...


class StreamDoor(Door, Protocol):
    """The door of a model whose `signature.streams`. `submit_many` still gives whole replies."""

    def open_streams(self, requests: Sequence[Request], sink: ChunkSink) -> None:
        """Each request must be one row. `withdraw` ends its stream."""

    def set_paused(self, id: int, is_paused: bool) -> None:
        """The caller is behind in reading, or has caught up. One more chunk may be on its way."""
