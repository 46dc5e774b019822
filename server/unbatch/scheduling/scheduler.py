"""The policy: when the next batch is due, who is in it, and who can no longer be served in time.

Invariants:
- A batch holds requests of one key, within max_batch_size and max_batch_elements. A bundle is several.
- The most urgent priority gets most of the time. Within a priority, every flow leads within a few turns.
- A request that has started goes before the rest of its flow.
- A guess about patience only reorders. Only a deadline gets a request refused.
- The caller asks who is hopeless only while every worker is busy. An idle worker always runs
  something, so a wrong estimate is corrected instead of locking everyone out.
"""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import takewhile

from unbatch.core.timing import batch_due_at
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.bundles import BUNDLE_LIMIT_S, bundle_limits
from unbatch.scheduling.cost import QUICK_BATCH_S, CostModel
from unbatch.scheduling.cost_table import CostTable
from unbatch.scheduling.deadlines import DeadlineChoice
from unbatch.scheduling.forecast import Forecast
from unbatch.scheduling.job import Job
from unbatch.scheduling.line_up import LineUp
from unbatch.scheduling.linger import Linger
from unbatch.scheduling.memory_limit import MemoryLimit
from unbatch.scheduling.packing import BatchLimits, Packer
from unbatch.scheduling.patience import Patience
from unbatch.scheduling.queue import Flow, Queue
from unbatch.scheduling.row_cost import RowCostModel
from unbatch.scheduling.turns import Claim, Turns, rank_of

_FIXED_COST_WORTH_A_SPLIT_S = 0.001  # splitting and rejoining a request takes the server's own time


class Scheduler:
    def __init__(self, signature: Signature, settings: ModelSettings) -> None:
        self.queue = Queue(settings)
        self.costs = CostTable(RowCostModel if signature.per_row and not signature.is_async else CostModel)
        self.packer = Packer(signature, settings)
        self.memory = MemoryLimit()
        self.may_bundle = False
        self._forecast = Forecast(self.costs, self.packer, settings)
        self._turns = Turns()
        self._retries: Claim | None = None  # while any are waiting
        self._patience = Patience()
        self._linger = Linger()
        self._signature = signature
        self._settings = settings
        self._max_rows = settings.max_rows
        self._batch_timeout_micros = settings.batch_timeout_micros
        self._last_batch_took_all = True

    def add(self, jobs: Sequence[Job], rows: int, nbytes: int) -> None:
        """`rows` and `nbytes` are the jobs' totals."""
        self.queue.add(jobs, rows, nbytes)
        self._linger.on_arrivals(len(jobs), jobs[-1].request.arrived_at)

    def add_one(self, job: Job) -> None:
        self.add([job], job.layout.rows, job.layout.nbytes)

    def on_hang_up(self, job: Job, now: float) -> None:
        if job.request.timeout_micros is None:
            self._patience.on_hang_up(now - job.request.arrived_at, now)

    def on_batch_done(
        self,
        batch: Sequence[Job],
        callers: int,
        rows: int,
        size: float,
        duration_s: float,
        now: float,
        calls: float = 1,
    ) -> None:
        """For a bundle, `rows` and `size` are those of one of the model's `calls`."""
        first = batch[0]
        cost = self.costs.observe(first.layout.key, rows, size, duration_s / calls, now)
        self._linger.on_answered(callers, len(batch) * first.layout.nbytes, now, cost.fixed_s)
        if self._retries or not self._last_batch_took_all:
            self.charge(batch, duration_s)

    def charge(self, batch: Sequence[Job], duration_s: float) -> None:
        """Counts a batch's time against the share of its leader's priority."""
        rank, was_out_of_rank = rank_of(batch[0].request.priority), batch[0].leads_out_of_rank
        self._turns.charge(rank, duration_s, self._claims(), was_out_of_rank=was_out_of_rank)
        batch[0].leads_out_of_rank = False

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
        for flow in self.queue.flows.values():  # waiting must not cost anyone their deadline
            layout = flow.oldest.layout
            full_batch_s = self.costs.of(layout.key).at_worst_s(self._max_rows * layout.length)
            until = min(until, flow.deadline - full_batch_s)
        return until

    @property
    def would_linger(self) -> bool:
        """Whether a worker that ended its batch now would wait for that batch's callers."""
        return self._linger.pays and self._last_batch_took_all and self._batch_timeout_micros is None

    @property
    def next_batch_rows(self) -> int:
        """At most."""
        return min(self.queue.rows, self._max_rows)

    def has_backlog(self, last_batch_rows: int) -> bool:
        """Whether the queue seems to hold as much as a batch can take."""
        return self.queue.rows >= (self._max_rows if self._last_batch_took_all else last_batch_rows)

    def take_retry_turn(self, batch: Sequence[Job], now: float, idle_workers: int) -> bool:
        """Whether this retry runs next, rather than a batch from the queue. If so, it has had its turn."""
        retries = self._retries = self._retries or Claim(0)
        retries.rank = min([rank_of(job.request.priority) for job in batch])
        if not self.queue.rows or self.due_at(now, idle_workers) > now:
            return True
        order = self._turns.in_order(self._claims())
        if order[0] is retries:
            batch[0].leads_out_of_rank = self._turns.take(order)
        return order[0] is retries

    def on_no_retries(self) -> None:
        self._retries = None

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
                queue.put_back(queued.piece(self._signature, job.layout.rows, queued.layout.rows))
        return batch

    def lets_through(self, job: Job, callers: int, now: float, idle_workers: int) -> bool:
        """Whether a job that stands for so many callers may skip the empty queue. If so, it counts them.

        The job must be quick, fit in one batch or bundle, and be in time.
        """
        layout, cost = job.layout, self.costs.of(job.layout.key)
        size, calls = layout.rows * layout.length, -(-layout.rows // self._max_rows)
        limits = self._limits(job, cost, now)
        if calls > 1:
            limits = bundle_limits(limits, self.packer.max_elements, layout, cost, layout.rows) or limits
        if (
            (idle_workers > 1 and layout.rows > 1)
            or layout.rows > limits.max_rows
            or size > limits.max_size
            or calls * cost.expected_s(size / calls) >= QUICK_BATCH_S
            or job.deadline < now + (cost.at_worst_s(size) if calls == 1 else 2 * BUNDLE_LIMIT_S)
        ):
            return False
        self._linger.on_arrivals(callers, job.request.arrived_at)
        self._last_batch_took_all = True
        return True

    def earliest_finish(self, job: Job, worker_free_at: float) -> float:
        """The soonest that a new request could be answered, behind the others of its flow."""
        flow = self.queue.flows.get(self.queue.flow_name(job))
        return worker_free_at + (self._forecast.backlog_s(flow) if flow else 0) + self._forecast.alone_s(job)

    def take_hopeless(self, worker_free_at: float) -> list[Job]:
        """Removes the leading requests of each flow that would miss their deadline even if it ran next."""
        hopeless = [
            job
            for flow in self.queue.flows.values()
            for job in self._forecast.hopeless(flow, worker_free_at)
            # One that has started, and is in nobody's way, may yet prove the estimate wrong.
            if not job.whole or job.layout.rows < self.queue.rows
        ]
        for job in hopeless:
            self.queue.remove(job)
        return hopeless

    def _claims(self) -> list[Claim]:
        flows: list[Claim] = [*self.queue.flows.values()]
        return [*flows, self._retries] if self._retries else flows

    def _limits(self, job: Job, cost: CostModel, now: float) -> BatchLimits:
        """For a batch of this job's key."""
        max_size = self.memory.max_size(job.request, now)
        if self._batch_timeout_micros is None:
            max_size = min(max_size, cost.largest_useful_size, cost.largest_safe_size)
        return BatchLimits(self._max_rows, max_size, cost.overhead_elements)

    def _can_all_run(self, jobs: list[Job], now: float, idle_workers: int) -> bool:
        """Whether there is nothing to choose: the whole queue makes one batch, which is in time for all."""
        rows = self.queue.rows
        if rows == 1:
            return True
        if idle_workers > 1:
            return False
        cost = self.costs.of(jobs[0].layout.key)
        size = self.packer.size_if_one_batch(jobs, rows, self._limits(jobs[0], cost, now))
        return size is not None and min([job.deadline for job in jobs]) >= now + cost.at_worst_s(size)

    def _choose(self, now: float, idle_workers: int) -> list[Job]:
        order = self._turns.in_order(self._claims())
        flows = [claim for claim in order if isinstance(claim, Flow)]
        line_up = LineUp(flows, self._forecast, self._patience, now)
        is_automatic = self._batch_timeout_micros is None
        key = line_up.first().layout.key if is_automatic else self._due_key(flows, now)
        first, cost = next(line_up.of_key(key)), self.costs.of(key)
        limits = self._limits(first, cost, now)
        bundle = self._bundle(line_up, first, limits, now, idle_workers) if self.may_bundle else None
        if is_automatic and idle_workers > 1:
            fair_share = -(-self.queue.rows // idle_workers)
            limits.max_rows = min(limits.max_rows, max(fair_share, first.layout.rows))
        elif is_automatic and cost.fixed_s > _FIXED_COST_WORTH_A_SPLIT_S:
            limits.may_split = line_up.may_fill_spare_room

        batch = bundle or DeadlineChoice(self.packer, cost, limits, now).best(partial(line_up.of_key, key))
        batch[0].leads_out_of_rank = self._turns.take(order)
        if batch[0].whole:
            self._forecast.on_turn(line_up.rivals_of(batch[0]))
        return batch

    def _bundle(
        self, line_up: LineUp, first: Job, one_batch: BatchLimits, now: float, idle_workers: int
    ) -> list[Job] | None:
        """None unless more than a batch is next in line with time to spare."""
        layout, rows = first.layout, self.queue.rows / idle_workers
        limits = bundle_limits(one_batch, self.packer.max_elements, layout, self.costs.of(layout.key), rows)
        if not limits:
            return None
        unhurried = takewhile(lambda job: job.deadline > now + 2 * BUNDLE_LIMIT_S, line_up.of_key(layout.key))
        jobs = self.packer.fill(unhurried, limits)
        return jobs if sum([job.layout.rows for job in jobs]) > self._max_rows else None

    def _due_key(self, flows: list[Flow], now: float) -> Hashable:
        """Under batch_timeout_micros: the key of a request whose time is up, or else of a full batch."""
        for flow in flows:
            if now >= batch_due_at(flow.oldest.request.arrived_at, False, self._batch_timeout_micros or 0):
                return flow.oldest.layout.key
        return self._full_key(now)

    def _full_key(self, now: float) -> Hashable | None:
        """A key that has a whole batch waiting, if there is one."""
        max_rows = self._max_rows if self.packer.shares_batches else 1
        totals: dict[Hashable, tuple[int, int]] = {}
        for flow in self.queue.flows.values():
            for key, lane in flow.lanes.items():
                rows, elements = totals.get(key, (0, 0))
                rows, elements = totals[key] = rows + lane.rows, elements + lane.elements
                max_size = self.memory.max_size(next(iter(lane.jobs.values())).request, now)
                if rows >= max_rows or elements >= min(self.packer.max_elements, max_size):
                    return key
        return None
