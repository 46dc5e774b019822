"""Finds rows that a model accepts, to try it on."""

from collections.abc import Hashable, Iterable
from functools import partial
from itertools import combinations, islice

from unbatch.batching.unbatch import Outputs
from unbatch.checking.constants import Constant, constant_outputs
from unbatch.checking.differences import answers_differ
from unbatch.checking.made_up import made_up_neighbours
from unbatch.checking.rows import fingerprint, single_rows
from unbatch.checking.threads import bytes_in, in_thread_if_large
from unbatch.checking.trials import TrialFailed, Trials
from unbatch.models.request import Request
from unbatch.models.samples import sample_example
from unbatch.models.validation import example_request

ENOUGH_ROWS = 4
# A convolution needs room for its strides, and a small model may take only a few positions.
_NAMED_DIMENSION_SIZES = (32, 4)


class Samples:
    """Distinct single rows, each with the answer that it gets alone. Only a lost worker raises."""

    def __init__(self, trials: Trials) -> None:
        self.alone: dict[Request, Outputs] = {}
        self.refusals: list[str] = []
        self._trials = trials
        self._signature = trials.signature
        self._tried: set[Hashable] = set()
        self._real: int | None = None  # how many there were when making up began

    @property
    def made_up(self) -> int:
        return 0 if self._real is None else len(self.alone) - self._real

    async def find_shortcoming(self) -> str | None:
        """Why these rows could hide a leak, if they could."""
        if self._signature.streams:
            return None  # streams often begin alike, but a trial runs them out of step with each other
        first, *others = answers = list(self.alone.values())
        differences = (answers_differ(self._signature, first, other) for other in others)
        if not await in_thread_if_large(bytes_in(answers), partial(any, differences)):
            return "Every sample row gets the same answer."
        if self._signature.mixed_dims and len({row.layout.extent for row in self.alone}) == 1:
            return "Every sample row has the same length."
        return None

    async def find_constants(self) -> list[Constant]:
        answers = list(self.alone.values())
        return await in_thread_if_large(
            bytes_in(answers), partial(constant_outputs, self._signature, answers)
        )

    @property
    def have_shared_answer(self) -> bool:
        return not all(
            answers_differ(self._signature, *pair) for pair in combinations(self.alone.values(), 2)
        )

    async def add(self, rows: Iterable[Request]) -> None:
        for row in rows:
            key = await in_thread_if_large(row.layout.nbytes, partial(fingerprint, self._signature, row))
            if key not in self._tried:
                self._tried.add(key)
                await self.add_distinct([row])

    async def add_distinct(self, rows: Iterable[Request]) -> None:
        """Runs each row alone. They must be known to differ, as no fingerprints are taken."""
        for row in rows:
            if self._trials.fits([row]):
                try:
                    (self.alone[row],) = await self._trials.run([row])
                except TrialFailed as error:
                    if error.failure.lost_worker:
                        raise
                    self.refusals.append(str(error))

    async def add_example(self) -> None:
        if self._signature.example is not None:
            example = example_request(self._signature, self._signature.example)
            await self.add(islice(single_rows(self._signature, example), ENOUGH_ROWS))

    async def top_up(self) -> None:
        """Makes up rows like the first, or else from the spec, unless there are enough."""
        self._real = real = len(self.alone)
        if not real:
            await self._add_from_spec()
        elif real < ENOUGH_ROWS or await self.find_shortcoming():
            await self._add_neighbours(next(iter(self.alone)))

    async def _add_from_spec(self) -> None:
        for size in _NAMED_DIMENSION_SIZES:
            request = example_request(self._signature, sample_example(self._signature, size))
            for row in islice(single_rows(self._signature, request), 1):
                if not self.alone and self._trials.fits([row] * min(2, self._trials.settings.max_rows)):
                    await self.add([row])
                    await self._add_neighbours(row)

    async def _add_neighbours(self, like: Request) -> None:
        wanted = len(self.alone) + ENOUGH_ROWS
        for row in made_up_neighbours(self._signature, like):
            await self.add([row])
            if len(self.alone) == wanted:
                return
