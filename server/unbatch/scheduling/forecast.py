"""Predicts when requests could finish, so that no time goes to those that can't make their deadline."""

import math
from collections.abc import Iterator
from itertools import islice

from unbatch.models.settings import ModelSettings
from unbatch.scheduling.cost import CostModel
from unbatch.scheduling.cost_table import CostTable
from unbatch.scheduling.job import Job
from unbatch.scheduling.packing import Packer
from unbatch.scheduling.queue import Flow

_LANES_COUNTED = 16
_REQUESTS_LEFT_OUT = 2
_RIVALS_MEMORY = 0.9


class Forecast:
    def __init__(self, costs: CostTable, packer: Packer, settings: ModelSettings) -> None:
        self._costs = costs
        self._packer = packer
        self._max_rows = settings.max_rows
        self._workers = settings.workers
        self._usual_rivals = 0.0

    def alone_s(self, job: Job) -> float:
        """The least time that all of a job's rows could take, with the workers to itself."""
        cost = self._costs.of(job.layout.key)
        rounds, batch_size = self._rounds_and_batch_size(job, cost)
        return rounds * cost.at_best_s(batch_size)

    def serving_s(self, job: Job, queued: int) -> float:
        """About how long a job would take once its turn came, with so many others of its kind queued."""
        batch_size = min(queued * job.layout.rows, self._max_rows) * job.layout.length
        return max(self._costs.of(job.layout.key).expected_s(batch_size), self.alone_s(job))

    def backlog_s(self, flow: Flow) -> float:
        """The least time that a new request would wait behind the others of its flow."""
        total_s = 0.0
        for key, lane in islice(flow.lanes.items(), _LANES_COUNTED):
            cost = self._costs.of(key)
            batches = self._batches(len(lane.jobs), lane.rows, lane.elements, cost)
            # Some may be dropped yet, so a round of batches is left out, or a few requests if that is more.
            left_out = max(1, _REQUESTS_LEFT_OUT * batches / len(lane.jobs) // self._workers)
            rounds = max(0, batches // self._workers - left_out)
            total_s += rounds * cost.on_average_s(lane.elements / batches)
        return total_s

    def hopeless(self, flow: Flow, worker_free_at: float) -> Iterator[Job]:
        """Those at the front of a flow that can't finish in time, once those that have started are done."""
        for job in flow.jobs.values():
            finish = worker_free_at + self.alone_s(job)
            if finish > job.deadline:
                yield job
            elif not job.whole:
                return
            elif job.layout.rows > self._max_rows * self._workers:  # or else it may share the next batch
                worker_free_at = finish

    def on_turn(self, rivals: int) -> None:
        """A piece of a request leads a batch, while so many other flows wait."""
        self._usual_rivals += (1 - _RIVALS_MEMORY) * (rivals - self._usual_rivals)

    def can_start(self, job: Job, now: float, rivals: int, extra_rounds: int = 0) -> bool:
        """Whether a job would get all its batches in time, if each rival flow had a turn between them."""
        cost = self._costs.of(job.layout.key)
        rows = job.layout.rows
        if (
            not extra_rounds
            and rows <= self._max_rows
            and rows * job.layout.length <= cost.largest_useful_size
        ):
            return True  # the usual case, decided quickly
        rounds, batch_size = self._rounds_and_batch_size(job, cost)
        turns = (rounds + extra_rounds - 1) * (1 + max(rivals, self._usual_rivals))
        return not turns or job.deadline >= now + (turns + 1) * cost.at_worst_s(batch_size)

    def are_light(self, flows: list[Flow]) -> bool:
        """Whether these flows seem to hold less than a batch between them."""
        return sum([len(flow.jobs) * flow.oldest.layout.rows for flow in flows]) < self._max_rows

    def _rounds_and_batch_size(self, job: Job, cost: CostModel) -> tuple[int, float]:
        """How many batches each worker would run for this job, and their mean size."""
        elements = job.layout.rows * job.layout.length
        batches = math.ceil(self._batches(1, job.layout.rows, elements, cost))
        return math.ceil(batches / self._workers), elements / batches

    def _batches(self, requests: int, rows: int, elements: int, cost: CostModel) -> float:
        """The fewest batches that this much work could fit in."""
        if not self._packer.shares_batches:
            return requests
        max_size = min(self._packer.max_elements, cost.largest_useful_size)
        return min(rows, max(rows / self._max_rows, elements / max_size))
