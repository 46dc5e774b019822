"""Workers that have no process, and only take time on a virtual clock."""

import math
from functools import partial

from unbatch.scheduling.bundles import BUNDLE_LIMIT_S
from unbatch.workers.messages import Cause, Failure, Ran


class VirtualPool:
    """Stands in for a WorkerPool. `make_worker(pool)` gives a VirtualWorker."""

    has_own_core = is_failing_to_load = is_awaited = False

    def __init__(self, count, clock, make_worker):
        self.restart_s, self.restarts = 0.5, 0
        self.handover_s = self.copy_s_per_row = 0.0  # how long gathering a batch takes
        self.clock, self._make_worker = clock, make_worker
        self.ready = [make_worker(self) for _ in range(count)]
        self._idle = list(self.ready)

    @property
    def ready_count(self):
        return len(self.ready)

    @property
    def idle_count(self):
        return len(self._idle)

    def take(self):
        return self._idle.pop()

    def give_back(self, worker):
        if worker.is_alive:
            self._idle.append(worker)

    def replace(self, lost):
        def start():
            self.ready.append(worker := self._make_worker(self))
            self._idle.append(worker)
            self.on_idle()

        self.ready.remove(lost)
        self._idle = [worker for worker in self._idle if worker is not lost]
        self.restarts += 1
        self.clock.call_at(self.clock.time + self.restart_s, start)


class VirtualWorker:
    """How a worker replies and dies. A subclass has `send`."""

    is_copying = False

    def __init__(self, pool):
        self.is_alive, self.batches_run = True, 0
        self._pool, self._clock, self._on_reply = pool, pool.clock, None

    def kill(self, reason):
        self._clock.call_soon(self._reply, Failure(Cause.CRASHED, reason), {})

    def _reply(self, reply, tensors):
        if not self.is_alive:
            return
        if isinstance(reply, Failure) and reply.lost_worker:
            self.is_alive = False
            self._pool.replace(self)
        on_reply, self._on_reply = self._on_reply, None
        self._go_on_after(reply)
        if on_reply:
            on_reply(reply, tensors)

    def _go_on_after(self, reply):
        pass


class BatchWorker(VirtualWorker):
    """`run(batch)` gives the seconds that a batch takes, and its outputs or a Failure."""

    def __init__(self, run, pool):
        super().__init__(pool)
        self._run, self._next, self._last_rows = run, None, 0

    def handover_s(self, growth):
        return self._pool.handover_s + growth * self._last_rows * self._pool.copy_s_per_row

    @property
    def can_send_next(self):
        return self.is_alive and not (self._next or self.is_copying)

    def send(self, write, nbytes, on_reply):
        self._start(write.__self__, on_reply, self._gathered_at(write.__self__))

    def send_next(self, write, nbytes, on_reply):
        self._next = write.__self__, on_reply, self._gathered_at(write.__self__)

    def take_back_next(self):
        self._next = None
        return True

    def _gathered_at(self, batch):
        self._last_rows = batch.rows
        return self._clock.time + self.handover_s(growth=1)

    def _start(self, batch, on_reply, gathered_at):
        self._on_reply = on_reply
        duration_s, outcome = self._run(batch)
        rows = batch.rows
        if batch.is_bundle and not isinstance(outcome, Failure):  # its rows are taken to be equally slow
            rows = min(rows, math.ceil(batch.model_calls * BUNDLE_LIMIT_S / duration_s) * batch.model_rows)
            outcome = {name: output[:rows] for name, output in outcome.items()}
        finished_at = max(self._clock.time, gathered_at) + duration_s * rows / batch.rows
        ran = Ran({}, finished_at, batch.rows - rows)
        reply = (outcome, {}) if isinstance(outcome, Failure) else (ran, outcome)
        self._clock.call_at(finished_at, partial(self._reply, *reply))

    def _go_on_after(self, reply):
        following, self._next = self._next, None
        self.went_on = bool(following) and isinstance(reply, Ran)
        if self.went_on:
            self._start(*following)
