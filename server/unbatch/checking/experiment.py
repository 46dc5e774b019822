"""Runs sample rows in batches, and remembers what came out."""

from dataclasses import dataclass
from itertools import count

from unbatch.batching.unbatch import Outputs
from unbatch.checking.rows import Rows
from unbatch.checking.trials import TrialFailed, Trials
from unbatch.models.request import Request

_FAILURES_TO_CONVICT = 6  # in a row, so that a model that just fails now and then is not convicted
_CRASHES_TO_CONVICT = 2  # each costs a worker


class FailsOnlyInBatches(Exception):
    def __init__(self, rows: int, cause: TrialFailed) -> None:
        super().__init__(f"It fails on a batch of {rows} rows, though each of them runs alone.")
        self.cause = cause


@dataclass(frozen=True, eq=False)
class Placement:
    """A row's place in a batch, and the answer that it got there."""

    batch: Rows
    position: int
    answer: Outputs

    @property
    def row(self) -> Request:
        return self.batch[self.position]


class Experiment:
    def __init__(self, trials: Trials, answers_alone: dict[Request, Outputs]) -> None:
        """The sample rows are the keys of `answers_alone`. A batch may hold other rows too."""
        self.trials = trials
        self.answers_alone = answers_alone
        self.batches: list[Rows] = []  # those under test, as opposed to those run for comparison
        self._runs: dict[Rows, list[list[Outputs]]] = {
            (row,): [[answer]] for row, answer in answers_alone.items()
        }

    async def try_batch(self, batch: Rows) -> None:
        """Puts a batch under test, or as much of it as there is memory for."""
        while len(batch) > 1 and batch not in self.batches:
            try:
                await self.runs(batch, 1)
                self.batches.append(batch)
            except TrialFailed as error:
                if not error.failure.lacked_memory:
                    raise
                batch = () if error.failure.lost_worker else batch[: len(batch) // 2]

    def placements(self, *batches: Rows) -> list[Placement]:
        """The places and answers of the sample rows in these batches, which must have run."""
        return [
            Placement(batch, position, answer)
            for batch in batches
            for position, answer in enumerate(self._runs[batch][0])
            if batch[position] in self.answers_alone
        ]

    def alone(self, row: Request) -> Placement:
        return Placement((row,), 0, self.answers_alone[row])

    async def among_copies(self, placement: Placement) -> Placement:
        """The same place in a batch of the same size, with the row itself for neighbours."""
        copies = (placement.row,) * len(placement.batch)
        while not self.trials.fits(copies):  # the row may be longer than its neighbours
            copies = copies[1:]
        return await self._place(copies, min(placement.position, len(copies) - 1))

    async def in_place_of(self, placement: Placement, row: Request) -> Placement | None:
        """Another row in the same place, if it can go there."""
        batch = list(placement.batch)
        if row in batch:
            batch[batch.index(row)] = placement.row
        batch[placement.position] = row
        if row.layout.key != placement.row.layout.key or not self.trials.fits(batch):
            return None
        return await self._place(tuple(batch), placement.position)

    async def runs(self, batch: Rows, times: int) -> list[list[Outputs]]:
        """The answers from a batch's first few runs. Only the runs still missing are made."""
        runs = self._runs.setdefault(batch, [])
        while len(runs) < times:
            runs.append(await self.run(batch))
        return runs[:times]

    async def run(self, batch: Rows) -> list[Outputs]:
        """A fresh run. TrialFailed means that memory ran out, or that a row fails alone as well."""
        attempts = count(1)
        while True:
            try:
                return await self.trials.run(batch)
            except TrialFailed as error:
                if len(batch) == 1 or error.failure.lacked_memory:
                    raise
                failures = next(attempts)
                # Every row once, and after that one, to see that the model still works at all.
                for row in dict.fromkeys(batch) if failures == 1 else batch[:1]:
                    try:
                        await self.trials.run([row])
                    except TrialFailed:
                        raise error from None
                if failures >= (_CRASHES_TO_CONVICT if error.failure.lost_worker else _FAILURES_TO_CONVICT):
                    raise FailsOnlyInBatches(len(batch), error) from None

    async def _place(self, batch: Rows, position: int) -> Placement:
        (answers,) = await self.runs(batch, 1)
        return Placement(batch, position, answers[position])
