"""The policy: when the next batch is due, who is in it, and who can no longer be served in time.

Invariants:
- A batch holds requests of one key, within max_batch_size and max_batch_elements.
- A stricter priority always leads. Within a priority, every flow leads within a few turns.
- A guess about patience only reorders. Only a deadline gets a request refused.
- The caller asks who is hopeless only while every worker is busy. An idle worker always runs
  something, so a wrong estimate is corrected instead of locking everyone out.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain

from unbatch.core.timing import batch_due_at
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.cost import CostModel
from unbatch.scheduling.deadlines import DeadlineChoice
from unbatch.scheduling.job import Job
from unbatch.scheduling.linger import Linger
from unbatch.scheduling.memory_limit import MemoryLimit
from unbatch.scheduling.packing import Packer
from unbatch.scheduling.patience import Patience
from unbatch.scheduling.queue import Flow, Queue, flow_of

_MAX_TURNS_MISSED = 3


class Scheduler:
    def __init__(self, signature: Signature, settings: ModelSettings) -> None:
        self.queue = Queue(settings.max_rows)
        self.cost = CostModel()
        self.packer = Packer(signature, settings)
        self.memory = MemoryLimit(settings.max_rows)
        self._patience = Patience()
        self._linger = Linger()
        self._signature = signature
        self._max_rows = settings.max_rows
        self._workers = settings.workers
        self._batch_timeout_micros = settings.batch_timeout_micros
        self._last_batch_took_all = True

    def add(self, jobs: Sequence[Job]) -> None:
        self.queue.add(jobs)
        self._linger.on_arrivals(len(jobs), jobs[-1].request.arrived_at)

    def on_hang_up(self, job: Job, now: float) -> None:
        if job.request.timeout_micros is None:
            self._patience.on_hang_up(now - job.request.arrived_at, now)

    def on_batch_done(self, batch: Sequence[Job], size: int, duration_s: float, now: float) -> None:
        self.cost.observe(size, duration_s)
        self._linger.on_answered(len(batch), now, self.cost.fixed_s)

    def due_at(self, now: float, idle_workers: int) -> float:
        """When a free worker should take a batch. The queue must not be empty."""
        if (timeout_micros := self._batch_timeout_micros) is not None:
            oldest_arrival = min(flow.oldest.request.arrived_at for flow in self.queue.flows.values())
            if now >= batch_due_at(oldest_arrival, False, timeout_micros):
                return now  # without searching a long queue for a full batch
            return batch_due_at(oldest_arrival, self._full_key(now) is not None, timeout_micros)
        until = self._linger.until
        if until <= now or idle_workers > 1 or not self._last_batch_took_all:
            return -math.inf
        if self._full_key(now) is not None:
            return -math.inf
        # Waiting must not cost anyone their deadline.
        flows = self.queue.flows.values()
        slowest_s = self.cost.at_worst_s(self._max_rows * max(flow.oldest.layout.length for flow in flows))
        return min(until, min(flow.oldest.deadline for flow in flows) - slowest_s)

    def take_batch(self, now: float, idle_workers: int = 1) -> list[Job]:
        """Removes the next batch from the queue. Call it when one is due."""
        queue = self.queue
        batch = queue.only_new_arrivals()
        self._last_batch_took_all = bool(batch) and self._can_all_run(batch, now, idle_workers)
        if not self._last_batch_took_all:
            batch = self._choose(now, idle_workers)
            self._last_batch_took_all = sum([job.layout.rows for job in batch]) == queue.rows
        if self._last_batch_took_all:
            queue.clear()
            return batch
        for job in batch:
            queued = queue.remove(job)
            if queued and queued is not job:
                rest = queued.piece(self._signature, job.layout.rows, queued.layout.rows)
                rest.queued_at = now
                queue.add([rest])
        return batch

    def earliest_finish(self, job: Job, worker_free_at: float) -> float:
        """The soonest that a new request could be answered, behind the others of its lane."""
        flow = self.queue.flows.get(flow_of(job.request, self._max_rows))
        ahead = len(flow.lanes.get(job.layout.key, ())) if flow and not flow.has_no_stated_deadline else 0
        # Some of those ahead may be dropped yet, so one batch of them is left out of the count.
        rounds = max(0, ahead // (self._max_rows * self._workers) - 1)
        return worker_free_at + rounds * self.cost.at_best_s(self._max_rows) + self._alone_s(job)

    def take_hopeless(self, worker_free_at: float) -> list[Job]:
        """Removes the requests that would miss their deadline even if they ran next, and alone."""
        hopeless = []
        for flow in list(self.queue.flows.values()):
            while flow.jobs and (oldest := flow.oldest).deadline < worker_free_at + self._alone_s(oldest):
                self.queue.remove(oldest)
                hopeless.append(oldest)
        return hopeless

    def _can_all_run(self, jobs: list[Job], now: float, idle_workers: int) -> bool:
        """Whether there is nothing to choose: the whole queue makes one batch, which is in time for all."""
        rows = self.queue.rows
        if rows == 1:
            return True
        if idle_workers > 1 or not self.packer.can_take_all(
            jobs, rows, self.memory.max_rows(now), self.cost.overhead_elements
        ):
            return False
        return min([job.deadline for job in jobs]) >= now + self.cost.at_worst_s(self.packer.size(jobs))

    def _choose(self, now: float, idle_workers: int) -> list[Job]:
        flows = self._flows_in_turn()
        key = self._leading_key(flows, now)
        max_rows = self.memory.max_rows(now)
        if idle_workers > 1 and self._batch_timeout_micros is None:
            fair_share = -(-self.queue.rows // idle_workers)
            max_rows = min(max_rows, max(fair_share, flows[0].oldest.layout.rows))
        leader, *others = flows
        leader.turns_missed = 0
        for flow in others:
            flow.turns_missed += flow.priority == leader.priority

        def candidates() -> Iterable[Job]:
            return chain.from_iterable(self._in_order(flow, key, now) for flow in flows if key in flow.lanes)

        return DeadlineChoice(self.packer, self.cost, max_rows, now).best(candidates)

    def _alone_s(self, job: Job) -> float:
        return self.cost.at_best_s(min(job.layout.rows, self._max_rows) * job.layout.length)

    def _flows_in_turn(self) -> list[Flow]:
        flows = list(self.queue.flows.values())
        if len(flows) > 1:
            flows.sort(
                key=lambda flow: (
                    flow.priority,
                    -flow.turns_missed if flow.turns_missed >= _MAX_TURNS_MISSED else 0,
                    flow.urgency,
                )
            )
        return flows

    def _leading_key(self, flows: list[Flow], now: float) -> Hashable:
        leader = flows[0]
        if self._batch_timeout_micros is None:
            if len(leader.lanes) > 1 and leader.has_no_stated_deadline:
                return next(iter(self._patience.order(leader.jobs, now, self._batch_s(leader)))).layout.key
            return leader.oldest.layout.key
        for flow in flows:
            if now >= batch_due_at(flow.oldest.request.arrived_at, False, self._batch_timeout_micros):
                return flow.oldest.layout.key
        return self._full_key(now)

    def _in_order(self, flow: Flow, key: Hashable, now: float) -> Iterable[Job]:
        if flow.has_no_stated_deadline:
            return self._patience.order(flow.lanes[key], now, self._batch_s(flow))
        return flow.lanes[key].values()

    def _batch_s(self, flow: Flow) -> float:
        return self.cost.expected_s(min(self.queue.rows, self._max_rows) * flow.oldest.layout.length)

    def _full_key(self, now: float) -> Hashable | None:
        """A key that has a whole batch waiting, if there is one."""
        max_rows = self.memory.max_rows(now) if self.packer.shares_batches else 1
        if self.queue.rows < max_rows and self.packer.max_elements == math.inf:
            return None
        rows: Counter[Hashable] = Counter()
        elements: Counter[Hashable] = Counter()
        for flow in self.queue.flows.values():
            for job in flow.jobs.values():
                key = job.layout.key
                rows[key] += job.layout.rows
                elements[key] += job.layout.rows * job.layout.length
                if rows[key] >= max_rows or elements[key] >= self.packer.max_elements:
                    return key
        return None
