"""Tells a leak from rounding, taking each answer at face value. `noise` deals with random models.

A row's answer in a batch may differ from its answer alone, and that proves little. Another batch
shape means other kernels and other rounding, and rounding can tip an argmax, which changes a label
completely. So a change counts only if one of the rules below rules out both rounding and a tie.
"""

import asyncio
from functools import partial
from itertools import combinations
from typing import NamedTuple

from unbatch.checking.differences import DifferenceMeter, meters_for
from unbatch.checking.experiment import Experiment, Placement
from unbatch.checking.sampling import ENOUGH_ROWS
from unbatch.checking.threads import bytes_in, in_thread_if_large
from unbatch.models.request import Request

_ROWS_LOOKED_INTO = 2  # each costs a batch
_TIMES_THE_ROUNDING = 10
_MOST_THAT_KERNELS_DIFFER = 0.25  # a deep network in bfloat16, on a score near zero
_TOTAL_CHANGE = 0.9
_TOO_MANY_TIES = 3
_ALMOST_ZERO = 1e-5  # an output that should be zero holds nothing but rounding


class Evidence(NamedTuple):
    """Two answers for one row, whose difference rounding can't explain."""

    suspect: Placement
    control: Placement


class RoundingRules:
    """The rules, applied to one output."""

    def __init__(self, experiment: Experiment, meter: DifferenceMeter) -> None:
        self.saw_change = False
        self.saw_tie = False  # a large change, which was given the benefit of the doubt
        self._experiment = experiment
        self._signature = experiment.trials.signature
        self._meter = meter
        self._changes: dict[Placement, float] = {}

    async def find_evidence(self) -> Evidence | None:
        for placement in self._experiment.placements(*self._experiment.batches):
            change = await in_thread_if_large(bytes_in([placement.answer]), partial(self._change, placement))
            if change > self._meter.negligible:
                self._changes[placement] = change
            await asyncio.sleep(0)  # answers may be large, and callers waiting
        self.saw_change = bool(self._changes)
        changed = sorted(self._changes, key=lambda placement: -self._changes[placement])

        for suspect in _first_of_each_row([each for each in changed if self._has_known_shape(each)]):
            control = await self._experiment.among_copies(suspect)
            if self._is_moved_by_neighbours(suspect, control):
                return Evidence(suspect, control)

        clear = [placement for placement in changed if self._is_clear(placement)]
        for suspect in _first_of_each_row(clear):
            control = await self._experiment.among_copies(suspect)
            if (
                self._is_too_large(suspect, control)
                or self._is_a_neighbours_answer(suspect, control)
                or self._has_three_answers(suspect, control)
            ):
                return Evidence(suspect, self._experiment.alone(suspect.row))
        return await self._find_too_many_ties(clear)

    def _has_known_shape(self, placement: Placement) -> bool:
        """Whether the batch has the shape of one of copies. What texts become is the model's secret."""
        extent = placement.row.layout.extent
        return not self._signature.string_inputs and all(
            row.layout.extent == extent for row in placement.batch
        )

    def _is_moved_by_neighbours(self, suspect: Placement, control: Placement) -> bool:
        """Whether the answer differs from the one among copies. With equal shapes, even a little counts."""
        meter = self._meter
        rounding = min(max(meter.negligible, _TIMES_THE_ROUNDING * self._change(control)), meter.clear)
        if meter.difference(suspect.answer, control.answer) <= (rounding if meter.is_float else 0):
            return False
        # Rounding in a float output shows that it was not the same after all, as when rows go to experts.
        floats = [
            (other.difference(suspect.answer, control.answer), other.negligible)
            for other in meters_for(self._signature, self._experiment.answers_alone.values())
            if other.is_float
        ]
        return not (any(found for found, _ in floats) and all(found <= most for found, most in floats))

    def _is_too_large(self, suspect: Placement, control: Placement) -> bool:
        """Whether floats changed by more than kernels differ. A change of shape may come of a mere tie."""
        name, alone = self._meter.name, self._experiment.answers_alone[suspect.row]
        if not self._meter.is_float or suspect.answer[name].shape != alone[name].shape:
            return False
        limit = _TOTAL_CHANGE if self._is_due_to_size(suspect, control) else _MOST_THAT_KERNELS_DIFFER
        return self._change(suspect) > limit

    def _is_a_neighbours_answer(self, suspect: Placement, control: Placement) -> bool:
        """Whether the row got a neighbour's answer. That counts only if no two samples' are alike."""
        meter, alone = self._meter, self._experiment.answers_alone
        return (
            len(alone) >= ENOUGH_ROWS
            and not self._is_due_to_size(suspect, control)
            and any(not meter.differ(suspect.answer, alone[row]) for row in alone if row in suspect.batch)
            and all(meter.difference(*pair) > meter.clear for pair in combinations(alone.values(), 2))
        )

    def _has_three_answers(self, suspect: Placement, control: Placement) -> bool:
        """Whether one row has had three clearly different answers. A tie has only two outcomes."""
        meter, alone = self._meter, self._experiment.alone(suspect.row)
        least = max(meter.clear, _MOST_THAT_KERNELS_DIFFER)
        return any(
            all(meter.difference(a.answer, b.answer) > least for a, b in combinations(three, 2))
            for three in ((alone, suspect, other) for other in (control, *self._changes))
            if three[2].row is suspect.row
        )

    async def _find_too_many_ties(self, clear: list[Placement]) -> Evidence | None:
        """Looks for a change in many rows, or in any row put in one place. True ties are rare."""
        rows = self._experiment.answers_alone
        too_many = min(len(rows), max(_TOO_MANY_TIES, len(rows) // 2))
        moved: dict[Request, Placement] = {}
        for placement in clear:
            if len(moved) < too_many and placement.row not in moved and await self._counts(placement):
                moved[placement.row] = placement
        if not moved:
            return None
        self.saw_tie = True
        suspect = next(iter(moved.values()))
        for row in rows:
            if len(moved) < too_many and row not in moved:
                stand_in = await self._experiment.in_place_of(suspect, row)
                if stand_in and self._is_clear(stand_in) and await self._counts(stand_in):
                    moved[row] = stand_in
        return Evidence(suspect, self._experiment.alone(suspect.row)) if len(moved) == too_many else None

    async def _counts(self, placement: Placement) -> bool:
        """Whether a change counts as a tie. A moderate one to a float, due to the batch's size, does not."""
        is_moderate = self._change(placement) <= _MOST_THAT_KERNELS_DIFFER and not self._is_total(placement)
        if not (self._meter.is_float and is_moderate):
            return True
        return not self._is_due_to_size(placement, await self._experiment.among_copies(placement))

    def _is_due_to_size(self, suspect: Placement, control: Placement) -> bool:
        """Whether the row changes in the same way whoever its neighbours are."""
        gap = self._meter.difference(suspect.answer, control.answer)
        return gap < self._change(suspect) / _TIMES_THE_ROUNDING

    def _is_clear(self, placement: Placement) -> bool:
        meter, answers = self._meter, (placement.answer, self._experiment.answers_alone[placement.row])
        is_almost_zero = meter.is_float and 0 < max(map(meter.magnitude, answers)) < _ALMOST_ZERO
        return (self._change(placement) > meter.clear or self._is_total(placement)) and not is_almost_zero

    def _is_total(self, placement: Placement) -> bool:
        """Whether the answer changed almost entirely, by the row's own magnitude and not the typical one."""
        answers = placement.answer, self._experiment.answers_alone[placement.row]
        return self._meter.scaled_to([answers[1]]).difference(*answers) > _TOTAL_CHANGE

    def _change(self, placement: Placement) -> float:
        return self._meter.difference(placement.answer, self._experiment.answers_alone[placement.row])


def _first_of_each_row(placements: list[Placement]) -> list[Placement]:
    firsts: dict[Request, Placement] = {}
    for placement in placements:
        firsts.setdefault(placement.row, placement)
    return list(firsts.values())[:_ROWS_LOOKED_INTO]
