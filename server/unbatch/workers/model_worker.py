"""A worker that runs a model, and that is ended once it fails what it used to pass.

A leak, a broken pool or a ruined GPU context makes every batch raise, which looks just like a run of
bad inputs. So the worker is probed with a batch that it has passed before: after each new kind of
failure, and after a known kind if it has passed nothing for a while.
"""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from unbatch.workers.history import History, Recording
from unbatch.workers.messages import FAILED_ROWS, Cause, Command, Failure, Ran
from unbatch.workers.monitor import Monitor
from unbatch.workers.process import OnReply, WorkerProcess, Write
from unbatch.workers.spawn import Spawn, spawn_afresh
from unbatch_client.wire.datatypes import Array

_PROBES_TO_CONDEMN = 4  # a model may also fail now and then by chance
_LEAST_TRUST_S = 1.0
_TRUST_PER_PROBE_TIME = 20  # so a flood of bad inputs costs 5% more at most
_LEAST_PROBE_LIMIT_S = 20.0
_PROBE_LIMIT_PER_USUAL_TIME = 20
_MOST_HOLD_S = 0.25


class ModelWorker(WorkerProcess):
    def __init__(self, threads: int, gpu: str | None = None, spawn: Spawn = spawn_afresh) -> None:
        super().__init__(threads, gpu, spawn)
        self.index = 0
        self.monitor = Monitor(self, is_in_trial=lambda: self._is_awaited)
        self.history = History()
        self.pool_history: Callable[[], History] = History  # to be probed with, until it has its own
        self.is_being_probed = False  # and so not free, even if its last batch has had its reply
        self.on_probe_end: Callable[[], None] = lambda: None  # for a probe that outlasts that reply
        self._hold_s = _MOST_HOLD_S
        self._is_awaited = False
        self._probing: asyncio.Task[None] | None = None
        self._harmless_sites: set[str] = set()  # of failures after which a probe found nothing wrong
        self._trusted_until = 0.0

    def enter_service(self, *, may_repeat_requests: bool, max_compute_micros: int | None) -> None:
        self.monitor.on_ready()
        if may_repeat_requests:
            self.history.expect_callers()
        else:
            self.history.next_due_at = math.inf
        if max_compute_micros:  # a reply that is held back must not pass for a hang
            self._hold_s = min(_MOST_HOLD_S, max_compute_micros / 1e6 / 10)

    @property
    def can_send_next(self) -> bool:
        return super().can_send_next and not self.is_being_probed

    def send(self, write: Write, nbytes: int, on_reply: OnReply) -> None:
        super().send(*self._recorded_if_due(write, nbytes, on_reply))

    def send_next(self, write: Write, nbytes: int, on_reply: OnReply) -> None:
        super().send_next(*self._recorded_if_due(write, nbytes, on_reply))

    async def ask(self, command: Command, nbytes: int = 0) -> Any:
        with self.monitor.during(command):
            return await super().ask(command, nbytes)

    async def exchange(self, write: Write, nbytes: int) -> tuple[Any, dict[str, Array]]:
        """Its failures bring no probe: the caller is trying the model out, and will judge them."""
        self._is_awaited = True
        try:
            reply, tensors = await super().exchange(write, nbytes)
        finally:
            self._is_awaited = False
        if type(reply) is Ran and FAILED_ROWS in reply.outputs:
            return Failure.of_rows(reply.outputs[FAILED_ROWS]), {}
        return reply, tensors

    async def replay(self, recording: Recording) -> dict[str, Any] | Failure:
        """The outputs that a recorded batch gets now."""
        self.batches_run += 1
        limit_s = max(_LEAST_PROBE_LIMIT_S, _PROBE_LIMIT_PER_USUAL_TIME * recording.duration_s)
        watchdog = self._loop.call_later(limit_s, self.kill, "It hung on a batch that it used to pass.")
        try:
            reply, tensors = await self.exchange(recording.write, recording.nbytes)
        finally:
            watchdog.cancel()
        return reply if isinstance(reply, Failure) else tensors | reply.outputs

    async def stop(self) -> None:
        await super().stop()
        if self._probing:
            await asyncio.wait([self._probing])

    @property
    def _passed_batches(self) -> History:
        return self.history or self.pool_history()

    def _recorded_if_due(self, write: Write, nbytes: int, on_reply: OnReply) -> tuple[Write, int, OnReply]:
        if time.monotonic() < self.history.next_due_at or not self.history.has_room(nbytes):
            return write, nbytes, on_reply
        recording = Recording(nbytes)
        return partial(recording.capture, write), nbytes, partial(self._record, recording, on_reply)

    def _record(self, recording: Recording, on_reply: OnReply, reply: Any, tensors: dict[str, Array]) -> None:
        if type(reply) is Ran and FAILED_ROWS not in reply.outputs:
            recording.stop_at_the_same_row(reply)
            self.history.add(recording, tensors | reply.outputs, self._reply_bytes)
        on_reply(reply, tensors)

    def _reply(self, reply: Any, tensors: dict[str, Array]) -> None:
        if self._harmless_sites and type(reply) is Ran:
            self._trusted_until = max(self._trusted_until, time.monotonic() + _LEAST_TRUST_S)
        super()._reply(reply, tensors)

    def _on_failure(self, failure: Failure, on_reply: OnReply | None) -> None:
        is_suspect = failure.site and failure.cause in (Cause.RAISED, Cause.OUT_OF_MEMORY)
        is_due = failure.site not in self._harmless_sites or time.monotonic() >= self._trusted_until
        if on_reply and is_suspect and is_due and self._passed_batches and not self._is_awaited:
            self.is_being_probed = True
            self._probing = self._loop.create_task(self._reply_after_probe(failure, on_reply))
        else:
            super()._on_failure(failure, on_reply)

    async def _reply_after_probe(self, failure: Failure, on_reply: OnReply) -> None:
        """If the worker proves broken, the reply is a crash instead, so the batch runs again on the next."""
        probe = self._loop.create_task(self._probe(failure))
        ended_in_time, _ = await asyncio.wait([probe], timeout=self._hold_s)
        self.is_being_probed = not ended_in_time
        on_reply(self._end or failure, {})
        if not ended_in_time:
            await probe
            self.is_being_probed = False
            self.on_probe_end()

    async def _probe(self, failure: Failure) -> None:
        recording, started_at = self._passed_batches.replays[-1], time.monotonic()
        for _ in range(_PROBES_TO_CONDEMN):
            if not _fails_alike(await self.replay(recording), failure):
                now = time.monotonic()
                self._trusted_until = now + max(_LEAST_TRUST_S, _TRUST_PER_PROBE_TIME * (now - started_at))
                self._harmless_sites.add(failure.site)
                return
        self.kill(f"The worker failed even on a batch that it used to pass. {failure.message}")


def _fails_alike(outcome: object, failure: Failure) -> bool:
    """A sound model may refuse an old request for reasons of its own, such as having seen it before."""
    return isinstance(outcome, Failure) and (outcome.site == failure.site or outcome.lacked_memory)
