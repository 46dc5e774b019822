"""One model's loop: submit, dispatch, scatter, retry.

A request is open from `submit` until its waiter is told the end, or it is withdrawn. Meanwhile its
rows are in the queue, in a running batch, or waiting for a retry. Batches are formed only when a
worker is free, so that they hold the latest arrivals and nobody who has left.
"""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from unbatch.engine.admission import check_room, hopeless_error
from unbatch.engine.answers import Assembly, Outputs
from unbatch.engine.batches import Batch, Share
from unbatch.engine.flights import Flight, Flights
from unbatch.engine.isolation import error_for, parts_to_retry
from unbatch.engine.stats import Stats
from unbatch.engine.warm_up import WarmUp
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.ops.rendezvous import Rendezvous, Waiter
from unbatch.ops.timing import Alarm
from unbatch.scheduling.scheduler import Scheduler
from unbatch.workers.messages import Cause, Failure
from unbatch.workers.pool import Recipe, WorkerPool
from unbatch.workers.process import THREAD_COPY_BYTES, WorkerProcess
from unbatch_client.datatypes import Array
from unbatch_client.errors import ModelError, Unavailable, UnbatchError

_DRAIN_CHECK_S = 0.005


class Dispatcher:
    def __init__(self, recipe: Recipe, settings: ModelSettings, stats: Stats) -> None:
        self.signature = recipe.signature
        self.settings = settings
        self.stats = stats
        self.scheduler = Scheduler(self.signature, settings)
        self.warm_up = WarmUp(self.signature, settings)
        self.pool = WorkerPool(recipe, self._warm_up, self._dispatch, self._count_restart)
        self.flights = Flights(settings.max_compute_micros, recipe.has_own_core)
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._rendezvous: Rendezvous[Outputs] = Rendezvous(self._on_abandoned)
        self._open: dict[int, Request] = {}
        self._assemblies: dict[int, Assembly] = {}
        self._retries: deque[list[Request]] = deque()
        self._batch_alarm = Alarm(self._dispatch, precise=True)
        self._will_dispatch = False
        self._is_accepting = True

    @property
    def is_ready(self) -> bool:
        return self._is_accepting and bool(self.pool.ready)

    async def start(self, imported: WorkerProcess | None) -> None:
        await self.pool.start(imported)

    def submit(self, request: Request, waiter: Waiter[Outputs]) -> None:
        """The one way in. Raises if the request is refused, or else tells `waiter` exactly once."""
        timeout_micros = request.timeout_micros
        if timeout_micros is None:
            timeout_micros = self.settings.timeout_micros
        request.deadline = request.arrived_at + timeout_micros / 1e6
        self._admit(request)

        request.id = id = next(self._ids)
        self._rendezvous.add(id, request.deadline, waiter)
        self._open[id] = request
        if not request.rows:
            self._deliver(id, Assembly(self.signature, request).outputs())
            return
        self.scheduler.add(request)
        if self.pool.idle and not self._will_dispatch:
            # After this turn of the loop, which may bring more requests.
            self._will_dispatch = True
            self._loop.call_soon(self._dispatch_gathered)

    def withdraw(self, request: Request) -> None:
        """Its caller has left. If it is still open, it is dropped, and its waiter is told nothing."""
        self._rendezvous.cancel(request.id)

    async def drain(self) -> None:
        """Refuses new requests, and returns when the accepted ones have ended."""
        self._is_accepting = False
        while self._open:
            await asyncio.sleep(_DRAIN_CHECK_S)

    async def stop(self) -> None:
        """Fails whatever is still open, and ends the workers."""
        self._is_accepting = False
        for request in list(self._open.values()):
            if request.started_at:
                self._fail(request, ModelError("The server stopped while this request was running."))
            else:
                self._fail(request, Unavailable("The server stopped before this request could run."))
        self._batch_alarm.close()
        self._rendezvous.close()
        self.flights.close()
        await self.pool.stop()

    def _admit(self, request: Request) -> None:
        if not self._is_accepting:
            raise Unavailable("The server is shutting down.")
        if self.pool.is_failing_to_load and not self.pool.ready:
            raise Unavailable("The model's worker died and can't be loaded again. The log has the cause.")
        check_room(request, self.scheduler, self.settings)
        if request.timeout_micros is not None and not self.pool.idle:
            finish = self.scheduler.earliest_finish(request, self._worker_free_at(request.arrived_at))
            if finish > request.deadline:
                raise hopeless_error(request)

    def _dispatch_gathered(self) -> None:
        if self.flights.are_quick and self.scheduler.queue.rows > 1:
            # A quick batch costs us more than it costs the worker, so stragglers get one more turn to join.
            self._loop.call_soon(self._dispatch)
        else:
            self._dispatch()

    def _dispatch(self) -> None:
        """Gives each idle worker a batch, if one is due."""
        self._will_dispatch = False
        self._batch_alarm.clear()
        idle, scheduler, now = self.pool.idle, self.scheduler, time.monotonic()
        self._rendezvous.expire_if_due(now)
        while idle and self._retries:
            if requests := [request for request in self._retries.popleft() if request.id in self._open]:
                self._launch(idle.pop(), requests, now)
        while idle and scheduler.queue.rows:
            due_at = scheduler.due_at(now, len(idle))
            if due_at > now:
                self._batch_alarm.set(due_at)
                return
            requests = scheduler.take_batch(now, len(idle))
            self._launch(idle.pop(), requests, now)
        if scheduler.queue.rows:
            for request in scheduler.take_hopeless(self._worker_free_at(now)):
                self._fail(request, hopeless_error(self._open[request.id]))

    def _launch(self, worker: WorkerProcess, requests: list[Request], now: float) -> None:
        batch = Batch(self.signature, requests, self.settings.allowed_batch_sizes)
        worker.send(batch.write, batch.nbytes, partial(self._on_reply, worker))
        size = self.scheduler.packer.size(requests)
        self.flights.start(worker, batch, size, self.scheduler.cost.expected_s(size), now)
        for request in requests:
            whole = self._open[request.id]
            whole.started_at = whole.started_at or now
            if batch.rows > whole.batch_size:
                whole.batch_size = batch.rows

    def _on_reply(self, worker: WorkerProcess, reply: Any, tensors: dict[str, Array]) -> None:
        now = time.monotonic()
        flight = self.flights.finish(worker, now)
        self.stats.busy_s += now - flight.started_at
        if worker.is_alive:
            self.pool.idle.append(worker)
        if type(reply) is Failure:
            self._on_failure(flight.batch, reply, now)
            self._dispatch()
            return

        others, finished_at = reply
        if self.scheduler.queue.rows or self._retries:
            self._record(flight, finished_at, now)
            self._dispatch()  # first, so that the worker computes while the replies go out
            self._scatter(flight.batch, tensors | others, finished_at)
        else:
            self._scatter(flight.batch, tensors | others, finished_at)
            self._record(flight, finished_at, now)

    def _scatter(self, batch: Batch, outputs: dict[str, Any], finished_at: float) -> None:
        is_plain = not self.signature.varying_outputs
        for request, share in zip(batch.requests, batch.shares(outputs), strict=True):
            whole = self._open.get(request.id)
            if whole is request and is_plain and not request.is_single:
                request.finished_at = finished_at
                self._deliver(request.id, share)
            elif whole:  # otherwise its caller has left
                self._assemble(whole, request, share, finished_at)

    def _record(self, flight: Flight, finished_at: float, now: float) -> None:
        requests, stats, duration_s = flight.batch.requests, self.stats, finished_at - flight.started_at
        self.scheduler.on_batch_done(requests, flight.size, duration_s, now)
        stats.compute_s.observe(duration_s)
        stats.batch_rows.observe(flight.batch.rows)
        stats.elements += flight.size
        stats.padding_elements += flight.size - sum([request.rows * request.length for request in requests])

    def _assemble(self, whole: Request, piece: Request, share: Share, finished_at: float) -> None:
        assembly = self._assemblies.get(whole.id)
        if assembly is None:
            assembly = self._assemblies[whole.id] = Assembly(self.signature, whole)
        assembly.add(piece, share)
        if not assembly.is_complete:
            return
        whole.finished_at = finished_at
        if assembly.nbytes <= THREAD_COPY_BYTES:
            self._deliver_joined(whole, assembly.outputs)
        else:
            joining = self._loop.run_in_executor(None, assembly.outputs)
            joining.add_done_callback(lambda _: self._deliver_joined(whole, joining.result))

    def _deliver_joined(self, request: Request, join: Callable[[], Outputs]) -> None:
        try:
            self._deliver(request.id, join())
        except MemoryError:
            self._fail(request, ModelError("There is not enough memory for the answer. Split the request."))

    def _on_failure(self, batch: Batch, failure: Failure, now: float) -> None:
        if failure.cause in (Cause.OUT_OF_MEMORY, Cause.KILLED_FOR_MEMORY):
            self.scheduler.memory.on_out_of_memory(batch.rows, now)
        requests = batch.requests
        if self.settings.isolate_failures and (parts := parts_to_retry(self.signature, requests, failure)):
            self._retries.extendleft(reversed(parts))
            return
        for request in requests:
            if request.id in self._open:
                error = error_for(request, failure, self.signature.name, ran_alone=len(requests) == 1)
                self._fail(request, error)

    def _deliver(self, id: int, outputs: Outputs) -> None:
        self._open.pop(id, None)
        self._assemblies.pop(id, None)
        self._rendezvous.deliver(id, outputs)

    def _fail(self, request: Request, error: UnbatchError) -> None:
        self._forget(request)
        self._rendezvous.fail(request.id, error)

    def _on_abandoned(self, id: int, cancelled: bool) -> None:
        request = self._open[id]
        self._forget(request)
        if cancelled:
            self.stats.hang_ups += 1
            self.scheduler.on_hang_up(request, time.monotonic())

    def _forget(self, request: Request) -> None:
        self._open.pop(request.id, None)
        self._assemblies.pop(request.id, None)
        self.scheduler.queue.remove(request)

    def _worker_free_at(self, now: float) -> float:
        """At the earliest."""
        at_best_s = self.scheduler.cost.at_best_s
        ends = (flight.started_at + at_best_s(flight.size) for flight in self.flights.running.values())
        return max(now, min(ends, default=now))

    async def _warm_up(self, worker: WorkerProcess) -> None:
        await self.warm_up.run(worker)
        self.scheduler.packer.shares_batches = not self.warm_up.unbatched_reason

    def _count_restart(self) -> None:
        self.stats.worker_restarts += 1
