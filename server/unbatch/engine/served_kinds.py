"""What a served model adds if it streams, or if it keeps state between requests."""

import asyncio
import contextlib
from dataclasses import replace
from functools import partial
from typing import Any, cast

from msgspec.structs import asdict

from unbatch.engine.dispatcher import Dispatcher
from unbatch.engine.sequences import Sequences
from unbatch.engine.served import ServedModel, Status, until
from unbatch.engine.streams.loop import StreamLoop
from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job
from unbatch.scheduling.seats import StreamJob

_CLOSING_STREAMS_S = 5  # a generator that is stuck must not hold up a shutdown


def kind_for(signature: Signature) -> type[ServedModel]:
    return StreamingModel if signature.streams else StatefulModel if signature.state else ServedModel


class StreamingModel(ServedModel):
    """A StreamDoor, with a stream loop in place of the dispatcher."""

    _dispatcher: StreamLoop
    _successor: "StreamingModel | None"

    def set_paused(self, id: int, is_paused: bool) -> None:
        self._dispatcher.set_paused(id, is_paused)
        if self._successor:
            self._successor.set_paused(id, is_paused)

    def hand_over(self, successor: ServedModel | None) -> None:
        self.workers.on_idle()  # the loop then sees that its workers are gone, and ends what had begun
        super().hand_over(successor)

    async def drain(self) -> None:
        """Also waits for the workers to close the streams that were left, so that each `finally` runs."""
        await super().drain()
        self.workers.on_idle()  # the loop then sees that they were left
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_STREAMS_S):
                await until(lambda: not self._dispatcher.holds_states)

    def _make_loop(self, *parts: Any) -> StreamLoop:
        loop = StreamLoop(*parts)
        self._queue, self.submit_many = loop.queue, loop.submit_many
        self.open_streams = partial(loop.submit_many, is_streamed=True)
        return loop

    def _afresh(self, job: Job) -> Job:
        old = cast(StreamJob, job)
        return StreamJob(**asdict(super()._afresh(job)), is_streamed=old.is_streamed, is_paused=old.is_paused)


class StatefulModel(ServedModel):
    """A model whose requests reach the dispatcher through `sequences`, which keeps their state."""

    @property
    def status(self) -> Status:
        return replace(super().status, open_sequences=len(self.sequences.open))

    def withdraw(self, id: int) -> None:
        self.sequences.withdraw(id)

    def hand_over(self, successor: ServedModel | None) -> None:
        """Fails the open requests, because the next version must not go on from this one's state."""
        self.sequences.close()
        self._fail_open_requests("The model was replaced by one that lacks its sequences.")

    async def drain(self) -> None:
        self.sequences.stop_admitting()
        await until(lambda: not self.sequences.has_waiting)
        await super().drain()

    async def stop(self) -> None:
        self.sequences.close()
        await super().stop()

    def _make_loop(self, *parts: Any) -> Dispatcher:
        dispatcher = cast(Dispatcher, super()._make_loop(*parts))
        self.sequences = Sequences(dispatcher, self.worker_signature, self.settings, self.stats, self._clock)
        self.submit_many, self.cohorts = self.sequences.submit_many, None
        return dispatcher
