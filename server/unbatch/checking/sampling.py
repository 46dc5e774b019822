"""Finds rows that a model accepts, to try it on."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from unbatch.batching.unbatch import Outputs
from unbatch.checking.trials import TrialFailed, Trials
from unbatch.models.request import Request
from unbatch.models.samples import made_up_neighbours, sample_example, single_rows
from unbatch.models.validation import example_request

_ENOUGH_ROWS = 4
# A convolution needs room for its strides, and a small model may take only a few positions.
_NAMED_DIMENSION_SIZES = (32, 4)


class Samples:
    """Distinct single rows, each with the answer that it gets alone."""

    def __init__(self, trials: Trials) -> None:
        self.alone: dict[Request, Outputs] = {}
        self.made_up = 0
        self.refusals: list[str] = []
        self._trials = trials

    async def gather(self, given: Sequence[Request]) -> None:
        """Starts from the given rows, or else the example or the spec. Raises only if the worker is lost."""
        signature = self._trials.signature
        if not given and signature.example is not None:
            given = list(
                islice(single_rows(signature, example_request(signature, signature.example)), _ENOUGH_ROWS)
            )
        await self._try(given)
        real = len(self.alone)
        for size in _NAMED_DIMENSION_SIZES:
            if not given and not self.alone:
                request = example_request(signature, sample_example(signature, size))
                if request.layout.rows and self._trials.fits(
                    [request] * min(2, self._trials.settings.max_rows)
                ):
                    await self._try([request])
        if self.alone and not self._are_varied():
            await self._try(made_up_neighbours(signature, next(iter(self.alone))))
        self.made_up = len(self.alone) - real

    async def _try(self, rows: Iterable[Request]) -> None:
        for row in rows:
            if self._trials.fits([row]) and not any(self._are_equal(row, other) for other in self.alone):
                try:
                    (self.alone[row],) = await self._trials.run([row])
                except TrialFailed as error:
                    if not self._trials.has_worker:
                        raise
                    self.refusals.append(str(error))

    def _are_varied(self) -> bool:
        first = next(iter(self.alone))
        extents = [row.layout.extent for row in self.alone if row.layout.key == first.layout.key]
        return len(extents) >= _ENOUGH_ROWS and (
            not self._trials.signature.mixed_dims or len(set(extents)) > 1
        )

    def _are_equal(self, row: Request, other: Request) -> bool:
        ours, theirs = (each.arrays(self._trials.signature) for each in (row, other))
        return all(np.array_equal(array, theirs[name]) for name, array in ours.items())
