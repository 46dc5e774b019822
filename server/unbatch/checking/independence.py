"""Finds out whether a caller's answer depends on the other rows of its batch.

Sample rows run alone, and then together. Most models give the same answers, and that is the end
of it. A difference proves little, though: another batch shape means other kernels and other
rounding, and rounding can tip an argmax. So a difference counts in only two cases.

- The neighbours' values caused it. The row gets another answer among copies of itself, in a batch
  of the same shape, where the arithmetic is the same. Then even a small difference counts.
- It is too large for rounding, and shows in too many rows for a tie.

Either way it must come out the same again and again. Otherwise the model is merely random.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

from unbatch.batching.unbatch import Outputs
from unbatch.checking.arrangements import Rows, arrange
from unbatch.checking.differences import Gauge
from unbatch.checking.sampling import Samples
from unbatch.checking.trials import TrialFailed, Trials
from unbatch.models.request import Request

_ROWS_TRIED_AMONG_COPIES = 2
_TIMES_THE_NOISE = 10
_MOST_THAT_KERNELS_DIFFER = 0.25  # a deep network in bfloat16, on a score near zero
_REPEATS = 5  # of two batches, so three answers or more; coin flips would agree once in 30,000 checks


class Finding(enum.Enum):
    INDEPENDENT = enum.auto()
    DEPENDENT = enum.auto()
    RANDOM = enum.auto()
    UNCHECKED = enum.auto()


@dataclass(frozen=True)
class Verdict:
    finding: Finding
    reason: str
    # The largest difference from the answer alone, by output and arrangement.
    differences: dict[str, dict[str, float]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _Seat:
    """A row's place in a batch, and the answer it got there."""

    arrangement: str
    batch: Rows
    answers: list[Outputs]
    position: int

    @property
    def row(self) -> Request:
        return self.batch[self.position]

    @property
    def answer(self) -> Outputs:
        return self.answers[self.position]


class IndependenceCheck:
    def __init__(self, trials: Trials) -> None:
        self.samples = Samples(trials)
        self._trials = trials
        self._seats: list[_Seat] = []
        self._gauges: list[Gauge] = []
        self._answers: dict[Rows, list[Outputs]] = {}

    async def run(self, given: Sequence[Request] = ()) -> Verdict:
        """`given` are single rows. The worker may not survive, but this never raises because of the model."""
        try:
            await self.samples.gather(given)
        except TrialFailed as error:
            return Verdict(Finding.UNCHECKED, f"A sample input ended its worker: {error}")
        if self._trials.settings.max_rows == 1:
            return Verdict(Finding.INDEPENDENT, "A batch holds only one row.")
        try:
            for arrangement, batch in arrange(self.samples.alone, self._trials.fits):
                answers = await self._answers_to(batch)
                self._seats += [_Seat(arrangement, batch, answers, at) for at in range(len(batch))]
            if self._seats:
                return await self._judge()
        except TrialFailed as error:
            return Verdict(Finding.UNCHECKED, f"It fails on a batch of rows that each run alone: {error}")
        if refusals := self.samples.refusals:
            return Verdict(Finding.UNCHECKED, f"It fails on the sample inputs: {refusals[0]}")
        return Verdict(Finding.UNCHECKED, "No two different sample inputs fit in one batch.")

    async def _judge(self) -> Verdict:
        outputs = self._trials.signature.reply_outputs
        self._gauges = [
            Gauge(name, spec.datatype, self.samples.alone.values()) for name, spec in outputs.items()
        ]
        differences = {gauge.name: self._largest_changes(gauge) for gauge in self._gauges}
        finding, reason = Finding.INDEPENDENT, "Batching changes its answers no more than rounding can."
        for gauge in self._gauges:
            changed = [seat for seat in self._seats if self._change(gauge, seat) > gauge.negligible]
            changed.sort(key=lambda seat: -self._change(gauge, seat))
            pair = await self._moved_by_neighbours(gauge, changed) or await self._moved_widely(gauge, changed)
            if pair and await self._is_repeatable(gauge, *pair):
                change = gauge.describe(self._change(gauge, pair[0]))
                reason = f"Output {gauge.name!r} changes by {change} when a row shares its batch with others."
                return Verdict(Finding.DEPENDENT, reason, differences)
            if pair:
                finding, reason = (
                    Finding.RANDOM,
                    f"Output {gauge.name!r} differs between runs of the same batch.",
                )
        return Verdict(finding, reason, differences)

    async def _moved_by_neighbours(self, gauge: Gauge, changed: list[_Seat]) -> tuple[_Seat, _Seat] | None:
        """Two seats that differ only in the neighbours' values, and yet gave different answers."""
        if self._trials.signature.string_inputs:
            return None  # the shapes that texts become are the model's secret
        unpadded = [
            seat for seat in changed if all(row.layout.extent == seat.row.layout.extent for row in seat.batch)
        ]
        for seat in unpadded[:_ROWS_TRIED_AMONG_COPIES]:
            control = await self._among_copies(seat)
            noise = max(gauge.negligible, _TIMES_THE_NOISE * self._change(gauge, control))
            has_moved = gauge.difference(seat.answer, control.answer) > min(noise, gauge.clear)
            if has_moved and not self._differ_by_rounding(seat, control):
                return seat, control
        return None

    async def _moved_widely(self, gauge: Gauge, changed: list[_Seat]) -> tuple[_Seat, _Seat] | None:
        """The seat that changed most and its row alone, if many rows changed clearly."""
        needed = max(2, len(self.samples.alone) // (4 if gauge.is_float else 2))
        is_excused = self._could_be_another_kernel if gauge.is_float else self._could_be_a_tie
        moved: dict[Request, _Seat] = {}
        for seat in changed:
            is_new = seat.row not in moved and self._change(gauge, seat) > gauge.clear
            if is_new and not await is_excused(gauge, seat):
                moved[seat.row] = seat
            if len(moved) == needed:
                row, most = next(iter(moved.items()))
                return most, _Seat("alone", (row,), [self.samples.alone[row]], 0)
        return None

    async def _could_be_another_kernel(self, gauge: Gauge, seat: _Seat) -> bool:
        """The batch's size causes the change whoever the neighbours are, and the change is moderate."""
        change = self._change(gauge, seat)
        if change > _MOST_THAT_KERNELS_DIFFER:
            return False
        control = await self._among_copies(seat)
        return gauge.difference(seat.answer, control.answer) < change / _TIMES_THE_NOISE

    async def _could_be_a_tie(self, gauge: Gauge, seat: _Seat) -> bool:
        """A tie has two outcomes, and the batch's size is enough to choose between them."""
        control = await self._among_copies(seat)
        batched = [other.answer for other in (control, *self._seats) if other.row is seat.row]
        changed = [
            each for each in batched if gauge.difference(each, self.samples.alone[seat.row]) > gauge.clear
        ]
        pairs = [(seat.answer, control.answer), *combinations(changed, 2)]
        return all(gauge.difference(*pair) <= gauge.clear for pair in pairs)

    def _differ_by_rounding(self, seat: _Seat, other: _Seat) -> bool:
        """Shows that the arithmetic was not the same after all, as when rows are routed to experts."""
        floats = [
            (gauge, gauge.difference(seat.answer, other.answer)) for gauge in self._gauges if gauge.is_float
        ]
        return any(found for _, found in floats) and all(found <= gauge.negligible for gauge, found in floats)

    async def _is_repeatable(self, gauge: Gauge, seat: _Seat, other: _Seat) -> bool:
        # Measured by these two answers, since the answers alone may be all zero.
        gauge = Gauge(gauge.name, gauge.datatype, [seat.answer, other.answer])
        limit = gauge.difference(seat.answer, other.answer) / _TIMES_THE_NOISE
        for each in (other, seat):
            for _ in range(_REPEATS):
                if max(map(gauge.difference, await self._trials.run(each.batch), each.answers)) > limit:
                    return False
        return True

    async def _among_copies(self, seat: _Seat) -> _Seat:
        copies = (seat.row,) * len(seat.batch)
        while not self._trials.fits(copies):  # a ragged row may be longer than its neighbours
            copies = copies[1:]
        return _Seat("copied", copies, await self._answers_to(copies), min(seat.position, len(copies) - 1))

    async def _answers_to(self, batch: Rows) -> list[Outputs]:
        if batch not in self._answers:
            self._answers[batch] = await self._trials.run(batch)
        return self._answers[batch]

    def _change(self, gauge: Gauge, seat: _Seat) -> float:
        return gauge.difference(seat.answer, self.samples.alone[seat.row])

    def _largest_changes(self, gauge: Gauge) -> dict[str, float]:
        largest: dict[str, float] = {}
        for seat in self._seats:
            largest[seat.arrangement] = max(largest.get(seat.arrangement, 0), self._change(gauge, seat))
        return largest
