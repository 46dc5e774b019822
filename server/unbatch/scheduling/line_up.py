"""The order in which queued requests are offered to the next batch.

Flows come in the order of their turns. Within a flow, requests that have started come first, and then
the oldest. A request that needs several batches is left out if it might not get them all in time:
starting it would only waste them. But when the other flows have little to run, there is little to
lose, and the request with the most time is offered regardless.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, islice, takewhile

from unbatch.scheduling.forecast import Forecast
from unbatch.scheduling.job import Job
from unbatch.scheduling.patience import Patience
from unbatch.scheduling.queue import Flow
from unbatch.scheduling.turns import rank_of

_LOOKAHEAD_JOBS = 64


class LineUp:
    def __init__(self, flows: list[Flow], forecast: Forecast, patience: Patience, now: float) -> None:
        self._flows = flows
        self._forecast = forecast
        self._patience = patience
        self._now = now
        self._rivals_by_rank: dict[int, int] = {}

    def first(self) -> Job:
        """The job that leads the batch, and so decides its key."""
        return next(self._offered([(flow, flow.jobs) for flow in self._flows]))

    def of_key(self, key: Hashable) -> Iterator[Job]:
        return self._offered([(flow, flow.lanes[key].jobs) for flow in self._flows if key in flow.lanes])

    def may_fill_spare_room(self, job: Job) -> bool:
        """Whether a piece of this job may join a batch. It must not slow the more urgent, nor be wasted."""
        if rank_of(job.request.priority) > self._flows[0].rank:
            return False
        if job.whole:
            return True
        return self._forecast.can_start(job, self._now, self.rivals_of(job), extra_rounds=1)

    def rivals_of(self, job: Job) -> int:
        """How many other flows are at least as urgent as the job's."""
        rank = rank_of(job.request.priority)
        if rank not in self._rivals_by_rank:
            self._rivals_by_rank[rank] = sum([flow.rank <= rank for flow in self._flows]) - 1
        return self._rivals_by_rank[rank]

    def _offered(self, lines: list[tuple[Flow, OrderedDict[int, Job]]]) -> Iterator[Job]:
        offered = chain.from_iterable(self._worth_running(*line) for line in lines)
        if first := next(offered, None):
            return chain([first], offered)
        return iter([_with_most_time(lines[0][1])])

    def _worth_running(self, flow: Flow, jobs: OrderedDict[int, Job]) -> Iterator[Job]:
        has_offered, skipped = next(iter(jobs.values())).whole is not None, 0
        yield from takewhile(lambda job: job.whole, jobs.values())
        for job in self._by_age(flow, jobs):
            if job.whole:
                continue
            if job.layout.rows == 1 or self._forecast.can_start(job, self._now, self.rivals_of(job)):
                has_offered = True
                yield job
            elif (skipped := skipped + 1) == _LOOKAHEAD_JOBS:
                break
        if not has_offered and flow is self._flows[0] and self._forecast.are_light(self._flows[1:]):
            yield _with_most_time(jobs)

    def _by_age(self, flow: Flow, jobs: OrderedDict[int, Job]) -> Iterable[Job]:
        if flow.has_no_stated_deadline and self._patience.is_known(self._now):
            serving_s = self._forecast.serving_s(next(reversed(jobs.values())), len(jobs))
            return self._patience.order(jobs, self._now, serving_s)
        return jobs.values()


def _with_most_time(jobs: OrderedDict[int, Job]) -> Job:
    return max(islice(jobs.values(), _LOOKAHEAD_JOBS), key=lambda job: job.deadline)
