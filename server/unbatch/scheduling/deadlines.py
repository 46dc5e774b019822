"""Chooses a batch when some of those next in line may not finish in time.

Serving the oldest regardless collapses under overload: each batch shrinks to suit a request that is
nearly out of time, which makes the next ones later still. So a batch is cut short only when that
harms nobody. Otherwise the late are passed over, and the batch stays full.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from typing import TypeAlias

from unbatch.scheduling.cost import CostModel
from unbatch.scheduling.job import Job
from unbatch.scheduling.packing import BatchLimits, Packer

Candidates: TypeAlias = Callable[[], Iterable[Job]]  # of one key, in the order they should be served

# Each request added to a hurried batch risks the most urgent one's answer, so its cost is overstated.
_WARINESS = 1.5


class DeadlineChoice:
    def __init__(self, packer: Packer, cost: CostModel, limits: BatchLimits, now: float) -> None:
        self._packer = packer
        self._cost = cost
        self._limits = limits
        self._now = now

    def best(self, candidates: Candidates) -> list[Job]:
        usual = self._fill(candidates())
        usual_s = self._at_worst_s(usual)
        if _first_deadline(usual) >= self._now + usual_s:
            return usual

        hurried = self._largest_in_time(usual)
        if hurried and self._can_the_rest_wait(hurried, candidates):
            return hurried

        def with_time_for(seconds: float) -> list[Job]:
            # Passing over a request that has started would waste the work done on it.
            return self._fill(job for job in candidates() if job.whole or job.deadline >= self._now + seconds)

        def merit(batch: list[Job]) -> tuple[int, int]:
            """Its rows, and then how many of them go to the flow whose turn it is."""
            return _rows(batch), _rows([job for job in batch if job.flow == usual[0].flow])

        # Someone is passed over either way, so if there are enough, serve those with time to spare.
        return max(with_time_for(2 * usual_s), with_time_for(usual_s), hurried, key=merit) or usual

    def _largest_in_time(self, batch: list[Job]) -> list[Job]:
        """The longest start of `batch` that would finish in time, leaving out any who can't even alone."""
        able = [job for job in batch if job.deadline >= self._now + self._expected_s([job])]

        def is_late(count: int) -> bool:
            alone_s, together_s = self._expected_s(able[:1]), self._expected_s(able[:count])
            return _first_deadline(able[:count]) < self._now + alone_s + _WARINESS * (together_s - alone_s)

        return able[: 1 + bisect_left(range(2, len(able) + 1), True, key=is_late)]

    def _can_the_rest_wait(self, batch: list[Job], candidates: Candidates) -> bool:
        taken = {job.id for job in batch}
        following = self._fill(job for job in candidates() if job.id not in taken)
        if not following:
            return True
        return _first_deadline(following) >= self._now + self._expected_s(batch) + self._at_worst_s(following)

    def _fill(self, candidates: Iterable[Job]) -> list[Job]:
        return self._packer.fill(candidates, self._limits)

    def _expected_s(self, batch: list[Job]) -> float:
        return self._cost.expected_s(self._packer.size(batch))

    def _at_worst_s(self, batch: list[Job]) -> float:
        return self._cost.at_worst_s(self._packer.size(batch))


def _first_deadline(batch: list[Job]) -> float:
    return min([job.deadline for job in batch])


def _rows(batch: list[Job]) -> int:
    return sum([job.layout.rows for job in batch])
